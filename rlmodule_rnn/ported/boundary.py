"""Turns a new-stack batch into the calls of a legacy model, and its answers back."""

from __future__ import annotations

import copy
import random
import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn.connectors.history import HISTORY
from rlmodule_rnn.modules.base import Batch, eval_mode, independent_copy
from rlmodule_rnn.ported import views
from rlmodule_rnn.ported.preprocessing import preprocess
from rlmodule_rnn.ported.probe import agrees_at_once, announce, choose_unroll, private_randomness
from rlmodule_rnn.ported.unroll import Outputs, Sequences, Unroll, at_once, step_by_step
from rlmodule_rnn.spaces import leading_shape, leaf_spaces, nest_values

_AUDIT_EVERY = 16


def state_as_dict(state: Any) -> dict[str, Tensor]:
    """A legacy state list under numbered keys, which sort in the list's order."""
    tensors = [
        x.detach().clone() if isinstance(x, Tensor) else torch.as_tensor(np.array(x))
        for x in state or []
    ]
    digits = len(str(len(tensors) - 1))
    return {
        f"state_{i:0{digits}}": x.float() if x.dtype == torch.float64 else x
        for i, x in enumerate(tensors)
    }


def fix_random_initial_state(model: Any) -> None:
    """Draw it once, as the old stack did, and alike in every process.

    The new stack asks anew in the learner, which would then start from another state.
    """
    with private_randomness():
        draws = []
        for seed in (0, 1):
            random.seed(seed)
            np.random.seed(seed)
            torch.manual_seed(seed)
            draws.append(list(state_as_dict(model.initial_state_list()).values()))
    if not all(map(torch.equal, *draws)):
        model.initial_state_list = partial(copy.deepcopy, draws[0])


class Boundary:
    """What one ported module needs to know to call its legacy methods."""

    def __init__(self, model: Any, spec: dict[str, Any], config: dict[str, Any]) -> None:
        self.name = type(model).__name__
        self.obs_space, self.action_space = spec["observation_space"], spec["action_space"]
        self.raw_obs = bool(config["_disable_preprocessor_api"])
        self.raw_actions = bool(config["_disable_action_flattening"])
        self.logits_width = model.get_train_action_dist_cls().required_input_dim(self.action_space)
        self.initial_state = state_as_dict(model.initial_state_list())
        #: The probe's choice for each sequence length.
        self.unrolls: dict[int, Unroll] = {}
        #: Whether that choice is held to real batches as they come.
        self.audits = True
        self._calls = 0

        declared = views.declared_views(model.view_requirements)
        self.views = {"obs": views.View("obs", (0,)), **views.DEFAULT_VIEWS, **declared}
        #: The columns that the model is known to read.
        self.read = {"obs"}
        if self._rehearse(model):
            self.views = {k: v for k, v in self.views.items() if k in declared or k in self.read}

    def _rehearse(self, model: Any) -> bool:
        """Run one step of zeros, as the old stack did, to see what it reads and builds."""
        try:
            with private_randomness(), torch.no_grad():
                inputs = self._zero_inputs()
                stand_in = independent_copy(model)
                at_once(stand_in, inputs, True, self.read)
        except Exception:
            return False  # It may need real observations. Any other fault shows at the first step.
        lazy = any(map(torch.nn.parameter.is_lazy, model.parameters()))
        if lazy or stand_in.state_dict().keys() != model.state_dict().keys():
            # Layers made in the first forward pass are part of the old checkpoints too.
            with torch.no_grad(), eval_mode(model):
                at_once(model, inputs, True)
        return True

    def _zero_inputs(self) -> Sequences:
        def zeros(space: Any, *leading: int) -> list[Tensor]:
            arrays = [np.zeros((1, 1, *leading, *s.shape), s.dtype) for s in leaf_spaces(space)]
            return [torch.as_tensor(array) for array in arrays]

        length = views.history_needed(self.views)
        window = {"rewards": torch.zeros(1, 1, length.rewards)}
        window |= {f"obs_{i}": x for i, x in enumerate(zeros(self.obs_space, length.obs))}
        actions = zeros(self.action_space, length.actions)
        window |= {f"actions_{i}": x for i, x in enumerate(actions)}
        batch = {Columns.OBS: nest_values(self.obs_space, zeros(self.obs_space)), HISTORY: window}
        state = [x[None] for x in self.initial_state.values()]
        return Sequences(self._columns(batch), state, torch.ones(1, dtype=torch.long))

    def run(self, model: Any, batch: Batch, with_values: bool) -> dict[str, Any]:
        leading = leading_shape(self.obs_space, batch[Columns.OBS])
        inputs = self._sequences(batch, leading)
        steps = inputs.shape[1]
        inputs = inputs.without_padding()
        unroll = self._unroll_for(model, inputs, steps, with_values)
        try:
            outputs = unroll(model, inputs, with_values)
        except (IndexError, RuntimeError) as error:
            if unroll is not at_once or inputs.shape[1] == 1 or not inputs.state:
                raise
            # Such as a table of positions, which the padding runs past late in an episode.
            outputs = step_by_step(model, inputs, with_values)
            unroll = self.unrolls[steps] = step_by_step
            announce(model, unroll, f"its pass over whole sequences failed ({error!r})")
        if outputs.logits.shape[-1] != self.logits_width:
            raise ValueError(
                f"{self.name}.forward returned {outputs.logits.shape[-1]} numbers for each step, "
                f"but the action space {self.action_space} takes {self.logits_width}."
            )
        if _unusable(outputs).any():
            outputs = self._repair(model, batch, unroll, inputs, outputs)

        def padded(x: Tensor) -> Tensor:
            if x.shape[1] < steps:
                x = torch.cat([x, x.new_zeros(len(x), steps - x.shape[1], *x.shape[2:])], dim=1)
            return x.reshape(*leading, *x.shape[2:])

        result: dict[str, Any] = {Columns.ACTION_DIST_INPUTS: padded(outputs.logits)}
        if self.initial_state:
            result[Columns.STATE_OUT] = dict(zip(self.initial_state, outputs.state, strict=True))
        if outputs.values is not None:
            result[Columns.EMBEDDINGS] = padded(outputs.values)
        return result

    def _unroll_for(self, model: Any, inputs: Sequences, steps: int, with_values: bool) -> Unroll:
        if not self.initial_state or inputs.shape == (1, 1):
            return at_once
        if steps not in self.unrolls:
            self.unrolls[steps] = choose_unroll(model, inputs, steps)
        if self.unrolls[steps] is at_once and inputs.shape[1] > 1 and self.audits:
            # A fault may show only on rare observations. PPO asks for the values of each new
            # train batch, in eval mode, before it learns from it.
            is_due = self._calls % _AUDIT_EVERY == 0 or (with_values and not model.training)
            self._calls += 1
            if is_due and not agrees_at_once(model, inputs):
                self.unrolls[steps] = step_by_step
                announce(model, step_by_step, "its pass over a batch gave other outputs")
        return self.unrolls[steps]

    def _sequences(self, batch: Batch, leading: tuple[int, ...]) -> Sequences:
        used = {k: batch[k] for k in (Columns.OBS, HISTORY, *views.DEFAULT_VIEWS) if k in batch}
        if len(leading) == 1:
            used = tree.map_structure(lambda x: x[:, None], used)
        rows, steps = (*leading, 1)[:2]
        device = tree.flatten(used)[0].device
        lengths = torch.full((rows,), steps, device=device)
        state = []
        if self.initial_state:
            if Columns.STATE_IN not in batch:
                raise ValueError(
                    f"{self.name} has state, so the batch needs {Columns.STATE_IN!r}: the dict "
                    "from `get_initial_state()` with a batch axis, then each step's `state_out`."
                )
            for key, initial in self.initial_state.items():
                x = batch[Columns.STATE_IN][key]
                # RLlib stores int64 as int32.
                state.append(x.to(initial.dtype) if x.dtype == torch.int32 else x)
            if Columns.SEQ_LENS in batch:
                lengths = (
                    torch.as_tensor(batch[Columns.SEQ_LENS], device=device).long().clamp(min=1)
                )
        return Sequences(self._columns(used), state, lengths)

    def _columns(self, batch: Batch) -> dict[str, Any]:
        columns = {}
        for name, view in self.views.items():
            if view == views.View("obs", (0,)):
                columns[name] = self._converted("obs", batch[Columns.OBS])
            elif HISTORY in batch:
                columns[name] = self._converted(view.column, self._past(view, batch))
            elif name in batch and view == views.DEFAULT_VIEWS.get(name):
                columns[name] = self._converted(view.column, batch[name])
            elif name in self.read:
                raise ValueError(
                    f"{self.name} reads input_dict[{name!r}], which RLlib's new stack does not "
                    "supply. Call `rlmodule_rnn.configure(config)` before building the algorithm."
                )
        return columns

    def _past(self, view: views.View, batch: Batch) -> Any:
        window = batch[HISTORY]
        if view.column == "rewards":
            past = window["rewards"]
        elif view.column == "actions":
            past = views.history_of(window, "actions", self.action_space)
        else:
            past = views.history_with_present(window, batch[Columns.OBS], self.obs_space)
        index = [shift - (view.column == "obs") for shift in view.shifts]
        return tree.map_structure(lambda x: x[:, :, index if len(index) > 1 else index[0]], past)

    def _converted(self, column: str, value: Any) -> Any:
        wider = {torch.float64: torch.float32}
        if column == "obs":
            if not self.raw_obs:
                return preprocess(value, self.obs_space)
        else:
            wider[torch.int32] = torch.int64
        value = tree.map_structure(lambda x: x.to(wider.get(x.dtype, x.dtype)), value)
        if column == "actions" and not self.raw_actions:
            return views.flatten_actions(value, self.action_space)
        return value

    def _repair(
        self, model: Any, batch: Batch, unroll: Unroll, inputs: Sequences, outputs: Outputs
    ) -> Outputs:
        """Deal with steps on which no action is legal, or which gave NaN.

        The new stack runs the model on an episode's final observation, whose mask may be all
        zeros. No loss is taken there, but one NaN in the graph spoils every gradient.
        """
        rows, steps = inputs.shape
        if Columns.LOSS_MASK in batch:
            trained = batch[Columns.LOSS_MASK].bool().reshape(rows, -1)[:, :steps]
            if trained.any():
                outputs = _rerun_without(model, unroll, inputs, outputs, trained)
            if _is_nan(outputs)[trained].any():
                raise ValueError(
                    f"{self.name} gave NaN on a step that is trained on. Look for NaN in the "
                    "observations or the weights, and for a mask that allows no action."
                )
        elif _is_nan(outputs).any():
            if not all(parameter.isfinite().all() for parameter in model.parameters()):
                raise ValueError(f"{self.name} has NaN or infinite weights: training diverged.")
            warnings.warn(
                f"{self.name} gave NaN, so its action is random. That is harmless on an episode's "
                "final observation; training on any other such step raises an error.",
                stacklevel=2,
            )
            if torch.is_grad_enabled() and not _unusable(outputs).all():
                outputs = _rerun_without(model, unroll, inputs, outputs, ~_unusable(outputs))
        logits = outputs.logits.masked_fill(_unusable(outputs)[..., None], 0.0)
        values = None if outputs.values is None else outputs.values.nan_to_num(0.0, 0.0, 0.0)
        return replace(outputs, logits=logits, values=values)


def _is_nan(outputs: Outputs) -> Tensor:
    nan = outputs.logits.isnan().any(-1)
    return nan if outputs.values is None else nan | ~outputs.values.isfinite()


def _unusable(outputs: Outputs) -> Tensor:
    return _is_nan(outputs) | outputs.logits.isneginf().all(-1)


def _rerun_without(
    model: Any, unroll: Unroll, inputs: Sequences, outputs: Outputs, trained: Tensor
) -> Outputs:
    """Run again with a trained step standing in for each unusable one that is not trained on."""
    spoiled = _unusable(outputs) & ~trained
    if not spoiled.any():
        return outputs
    donor = tuple(trained.nonzero()[0])

    def swap(column: Tensor) -> Tensor:
        column = column.clone()
        column[spoiled] = column[donor].clone()
        return column

    swapped = replace(inputs, columns=tree.map_structure(swap, inputs.columns))
    again = unroll(model, swapped, outputs.values is not None)
    if outputs.values is None or again.values is None:
        return again
    # A truncated episode bootstraps from the value of its true final observation.
    keep = spoiled & outputs.values.isfinite()
    return replace(again, values=torch.where(keep, outputs.values.detach(), again.values))
