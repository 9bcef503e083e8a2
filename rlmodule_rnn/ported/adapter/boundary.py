"""Turns a new-stack batch into calls that a ported model can take, and its answers back."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import tree
from numpy.typing import ArrayLike
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn._old_stack.switches import RAW_ACTIONS, RAW_OBSERVATIONS, is_in_force
from rlmodule_rnn._util.nests import Nest, map_leaves, single_precision
from rlmodule_rnn._util.spaces import leading_shape, zeros_of
from rlmodule_rnn.modules.base import BaseModule, Batch, eval_mode, independent_copy, missing_state
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.ported import views
from rlmodule_rnn.ported.adapter import direct
from rlmodule_rnn.ported.adapter.attributes import Place
from rlmodule_rnn.ported.adapter.probe import (
    agrees_at_once,
    announce,
    choose_unroll,
    private_randomness,
    seed_generators,
)
from rlmodule_rnn.ported.adapter.repair import repair, unusable
from rlmodule_rnn.ported.adapter.unregistered import Changes, draws_so_far
from rlmodule_rnn.ported.adapter.unroll import Sequences, Unroll, at_once, step_by_step, values_of
from rlmodule_rnn.ported.preprocessing import preprocess
from rlmodule_rnn.ported.q_heads import QHeads

_AUDIT_EVERY = 16
_NOT_BY_STEP = {Columns.STATE_IN, Columns.STATE_OUT, Columns.NEXT_STATE_IN, Columns.SEQ_LENS}


def state_as_dict(state: Iterable[ArrayLike] | None) -> dict[str, Tensor]:
    """A legacy state list under numbered keys, which sort in the list's order."""
    tensors = [
        x.detach().clone() if isinstance(x, Tensor) else torch.as_tensor(np.array(x))
        for x in state or []
    ]
    digits = len(str(len(tensors) - 1))
    return {f"state_{i:0{digits}}": single_precision(x) for i, x in enumerate(tensors)}


def fix_random_initial_state(model: BaseModule) -> None:
    """Draw it once, as the old stack did, and alike in every process.

    The new stack asks anew in the learner, which would then start from another state.
    """
    with private_randomness():
        draws = []
        for seed in (0, 1):
            seed_generators(seed)
            draws.append(list(state_as_dict(model.initial_state_list()).values()))
    if not all(map(torch.equal, *draws)):
        model.initial_state_list = partial(copy.deepcopy, draws[0])


class Boundary:
    """What one ported module needs to know to call its own methods."""

    def __init__(self, model: BaseModule, config: dict[str, Any], q_heads: QHeads | None) -> None:
        self.name, self.q_heads, spec = type(model).__name__, q_heads, model._rllib_arguments
        self.obs_space, self.action_space = spec["observation_space"], spec["action_space"]
        self.raw_obs = is_in_force(RAW_OBSERVATIONS, config)
        self.raw_actions = is_in_force(RAW_ACTIONS, config)
        self.logits_width = model.get_train_action_dist_cls().required_input_dim(self.action_space)
        self.initial_state = state_as_dict(model.initial_state_list())
        if model._is_direct:
            keys = direct.state_keys(model)
            self.initial_state = dict(zip(keys, self.initial_state.values(), strict=True))
        #: The probe's choice for each sequence length.
        self.unrolls: dict[int, Unroll] = {}
        #: Whether that choice is held to real batches as they come.
        self.audits = True
        self._calls_to_audit = 0

        declared = views.declared_views(model.view_requirements)
        self.views = {"obs": views.PRESENT, **views.DEFAULT_VIEWS, **declared}
        #: The columns that the model is known to read.
        self.read = {"obs"}
        #: The values outside `state_dict` that each step writes, if the rehearsal could tell.
        self.written: set[Place] | None = None
        model._boundary = self  # The rehearsal needs it.
        if self._rehearse(model):
            offered = self.views
            self.views = {k: v for k, v in offered.items() if k in declared or k in self.read}
            if self._misses_a_column(model):  # It reads from a copy, such as `{**input_dict}`.
                self.views = offered

    def _misses_a_column(self, model: BaseModule) -> bool:
        try:
            with private_randomness(), torch.no_grad():
                at_once(independent_copy(model), self._zero_inputs(model), True)
        except KeyError:
            return True
        return False

    def _rehearse(self, model: BaseModule) -> bool:
        """Run one step of zeros, as the old stack did, to see what it reads and builds."""
        try:
            with private_randomness(), torch.no_grad():
                inputs = self._zero_inputs(model)
                trial = independent_copy(model)
                changes, draws = Changes(trial), _all_draws()
                at_once(trial, inputs, True, self.read)
                self.written = written = changes.places()
                if written and _all_draws() != draws:
                    changes = Changes(trial)
                    at_once(trial, inputs, True)
                    self.written = written & changes.places()
        except Exception:
            return False  # It may need real observations. Any other fault shows at the first step.
        lazy = any(map(torch.nn.parameter.is_lazy, model.parameters()))
        if lazy or trial.state_dict().keys() != model.state_dict().keys():
            # Layers made in the first forward pass are part of the old checkpoints too.
            with torch.no_grad(), eval_mode(model):
                at_once(model, inputs, True)
        elif written != self.written:
            # What only the first pass draws must be the same in every copy.
            with private_randomness(), torch.no_grad(), eval_mode(model):
                seed_generators(0)
                at_once(model, inputs, True)
        return True

    def step_of_ones(self, model: BaseModule) -> list[Tensor]:
        """All outputs of one step. Zeros would hide what they are multiplied by."""
        zeros = self._zero_inputs(model)
        obs = map_leaves(lambda x: x + 1 if x.is_floating_point() else x, zeros.columns["obs"])
        outputs = at_once(model, replace(zeros, columns=zeros.columns | {"obs": obs}), True)
        return [x for x in (outputs.logits, outputs.values, *outputs.state) if x is not None]

    def _zero_inputs(self, model: BaseModule) -> Sequences:
        window = views.history_needed(self.views).zeros(self.obs_space, self.action_space)
        step = {Columns.OBS: zeros_of(self.obs_space), HISTORY: window}
        batch = map_leaves(lambda x: torch.as_tensor(x)[None, None], step)
        state = [x[None] for x in self.initial_state.values()]
        lengths = torch.ones(1, dtype=torch.long)
        return Sequences(self._columns(batch, model._is_direct), state, lengths)

    def values(self, model: BaseModule, batch: Batch) -> Tensor:
        """The values of `batch`, from a pass of their own."""
        values = self._run(model, batch, with_values=True)[1]
        if values is None:
            missing = "compute_values" if model._is_direct else "value_function"
            raise NotImplementedError(
                f"{self.name} has no working `{missing}`, which PPO, APPO and IMPALA need. Add "
                "one that returns a value for each step."
            )
        return values

    def values_from(self, model: BaseModule, batch: Batch, embeddings: object) -> Tensor:
        """The values that a direct `compute_values` makes of its own embeddings."""
        compute = partial(type(model).compute_values, model, batch, embeddings)
        values = values_of(compute, self.name, leading_shape(self.obs_space, batch[Columns.OBS]))
        if values is None or not values.isfinite().all():
            return self.values(model, batch)  # Which repairs them or raises.
        return values

    def run(self, model: BaseModule, batch: Batch, with_values: bool) -> dict[str, Any]:
        """An RLModule's outputs. Where values had to be computed, they are the embeddings."""
        # DDP takes a layer for unused if no output of this call depends on it.
        is_shared = torch.distributed.is_available() and torch.distributed.is_initialized()
        keep_embeddings = model._is_direct and not is_shared
        result, values = self._run(model, batch, with_values, keep_embeddings)
        if values is not None:
            result[Columns.EMBEDDINGS] = {direct.VALUES: values} if model._is_direct else values
        return result

    def _run(
        self, model: BaseModule, batch: Batch, with_values: bool, keep_embeddings: bool = False
    ) -> tuple[dict[str, Any], Tensor | None]:
        leading = leading_shape(self.obs_space, batch[Columns.OBS])
        inputs = self._sequences(model, batch, leading)
        steps = inputs.shape[1]
        inputs = inputs.without_padding()
        unroll = self._unroll_for(model, inputs, steps, with_values)
        # Embeddings stand for the batch only if one call on all of it made them.
        keep_embeddings = keep_embeddings and unroll is at_once and inputs.shape[1] == steps
        way = partial(at_once, lazily=True) if keep_embeddings else unroll
        try:
            outputs = way(model, inputs, with_values)
        except (IndexError, RuntimeError) as error:
            if unroll is not at_once or inputs.shape[1] == 1 or not inputs.state:
                raise
            # Such as a table of positions, which the padding runs past late in an episode.
            outputs = step_by_step(model, inputs, with_values)
            unroll = self.unrolls[steps] = step_by_step
            announce(model, unroll, f"its pass over whole sequences failed ({error!r})")
        if outputs.logits.shape[-1] != self.logits_width:
            raise ValueError(
                f"{self.name} returned {outputs.logits.shape[-1]} numbers for each step, "
                f"but the action space {self.action_space} takes {self.logits_width}."
            )
        if unusable(outputs).any():
            if keep_embeddings and with_values:
                return self._run(model, batch, with_values)
            outputs = repair(model, batch, unroll, inputs, outputs)

        def padded(x: Tensor) -> Tensor:
            if x.shape[1] < steps:
                x = torch.cat([x, x.new_zeros(len(x), steps - x.shape[1], *x.shape[2:])], dim=1)
            return x if len(leading) == 2 else x.reshape(*leading, *x.shape[2:])

        result = map_leaves(padded, outputs.extras)
        result[Columns.ACTION_DIST_INPUTS] = padded(outputs.logits)
        if self.initial_state:
            result[Columns.STATE_OUT] = dict(zip(self.initial_state, outputs.state, strict=True))
        if keep_embeddings and outputs.embeddings is not None:
            result[Columns.EMBEDDINGS] = outputs.embeddings
        return result, None if outputs.values is None else padded(outputs.values)

    def unroll_for(self, model: BaseModule, batch: Batch) -> Unroll:
        """For those who call the model the old way, on the steps of this batch."""
        inputs = self._sequences(model, batch, leading_shape(self.obs_space, batch[Columns.OBS]))
        return self._unroll_for(model, inputs.without_padding(), inputs.shape[1], True)

    def old_inputs(self, batch: Batch) -> dict[str, Any]:
        """The columns of the old `input_dict`, for a batch with a time axis."""
        return self._columns(batch, is_direct=False)

    def _unroll_for(
        self, model: BaseModule, inputs: Sequences, steps: int, with_values: bool
    ) -> Unroll:
        if not self.initial_state or inputs.shape == (1, 1):
            return at_once
        if steps not in self.unrolls:
            self.unrolls[steps] = choose_unroll(model, inputs, steps)
        if self.unrolls[steps] is at_once and inputs.shape[1] > 1 and self.audits:
            # A fault may show only on rare observations. PPO asks for the values of each new
            # train batch, in eval mode, before it learns from it; its minibatches are nothing new.
            is_new_batch = with_values and not model.training
            self._calls_to_audit -= 1
            if is_due := is_new_batch or self._calls_to_audit <= 0:
                self._calls_to_audit = _AUDIT_EVERY**2 if is_new_batch else _AUDIT_EVERY
            if is_due and not agrees_at_once(model, inputs):
                self.unrolls[steps] = step_by_step
                announce(model, step_by_step, "its pass over a batch gave other outputs")
        return self.unrolls[steps]

    def _sequences(self, model: BaseModule, batch: Batch, leading: tuple[int, ...]) -> Sequences:
        used = {k: batch[k] for k in (Columns.OBS, HISTORY, *views.DEFAULT_VIEWS) if k in batch}
        if model._is_direct:
            used |= {k: batch[k] for k in batch.keys() - used if _is_by_step(k, batch[k], leading)}
        if len(leading) == 1:
            used = map_leaves(lambda x: x[:, None], used)
        rows, steps = (*leading, 1)[:2]
        device = tree.flatten(used)[0].device
        lengths = torch.full((rows,), steps, device=device)
        state = []
        if self.initial_state:
            if Columns.STATE_IN not in batch:
                raise missing_state(self.name)
            for key, initial in self.initial_state.items():
                x = batch[Columns.STATE_IN][key]
                # RLlib stores int64 as int32.
                state.append(x.to(initial.dtype) if x.dtype == torch.int32 else x)
            if Columns.SEQ_LENS in batch:
                lengths = (
                    torch.as_tensor(batch[Columns.SEQ_LENS], device=device).long().clamp(min=1)
                )
        return Sequences(self._columns(used, model._is_direct), state, lengths)

    def _columns(self, batch: Batch, is_direct: bool) -> dict[str, Any]:
        columns = {k: v for k, v in batch.items() if k != HISTORY} if is_direct else {}
        for name, view in self.views.items():
            if name == Columns.OBS and is_direct:
                # A direct `_forward` preprocesses its observations itself.
                columns[name] = map_leaves(single_precision, batch[name])
            elif view == views.PRESENT:
                columns[name] = self.converted("obs", batch[Columns.OBS])
            elif HISTORY in batch:
                space = self.obs_space if view.column == "obs" else self.action_space
                past = views.viewed(view, batch[HISTORY], batch[Columns.OBS], space)
                columns[name] = self.converted(view.column, past)
            elif name in batch and view == views.DEFAULT_VIEWS.get(name):
                columns[name] = self.converted(view.column, batch[name])
            elif name in self.read:
                raise ValueError(
                    f"{self.name} reads {name!r}, which RLlib's new stack does not "
                    "supply. Call `rlmodule_rnn.configure(config)` before building the algorithm."
                )
        return columns

    def converted(self, column: str, value: Nest) -> Any:
        """Observations, actions or rewards as the old stack stored them."""
        if column == "obs" and not self.raw_obs:
            return preprocess(value, self.obs_space)
        value = map_leaves(single_precision, value)
        if column != "obs":
            value = map_leaves(lambda x: x.long() if x.dtype == torch.int32 else x, value)
        if column == "actions" and not self.raw_actions:
            return views.flatten_actions(value, self.action_space)
        return value


def _all_draws() -> object:
    return draws_so_far(), torch.get_rng_state().numpy().tobytes()


def _is_by_step(key: str, column: object, leading: tuple[int, ...]) -> bool:
    if key in _NOT_BY_STEP or isinstance(column, list):
        return False
    leaves = [column] if isinstance(column, Tensor) else tree.flatten(column)
    return bool(leaves) and all(
        isinstance(x, Tensor) and x.shape[: len(leading)] == leading for x in leaves
    )
