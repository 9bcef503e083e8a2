"""Encoder, core, heads and mask, for algorithms with a policy and a value function."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI
from torch import Tensor

from rlmodule_rnn.connectors.filters import NORMALIZED
from rlmodule_rnn.distributions import ActionDistribution
from rlmodule_rnn.eager import Derived, is_plain_array, layers_run_plainly
from rlmodule_rnn.masks import ActionMask
from rlmodule_rnn.modules.base import BaseModule, Batch
from rlmodule_rnn.modules.heads import PolicyHead, dense_head
from rlmodule_rnn.modules.inputs import Inputs
from rlmodule_rnn.modules.numpy_step import NumpyStep
from rlmodule_rnn.modules.trunk import Trunk
from rlmodule_rnn.nests import with_precision
from rlmodule_rnn.options import Options
from rlmodule_rnn.spaces import leading_shape


# Checkpoints name this class by its module path, so it must stay importable from here.
class RecurrentActorCritic(BaseModule, InferenceOnlyAPI):
    model_config: dict[str, Any]

    def setup(self) -> None:
        given = self.model_config or {}
        self.options = options = Options.of(given)
        # RLlib reads this one from here.
        self.model_config = {**given, "max_seq_len": options.max_seq_len}
        self.inputs = Inputs(self.observation_space, self.action_space, given)
        self.history_length = self.inputs.history_length
        self.action_dist_cls = ActionDistribution.for_space(self.action_space)

        self.actor = Trunk(self.inputs.leaves, options)
        self._has_state = self.actor.has_state
        self.critic = None if options.vf_share_layers else Trunk(self.inputs.leaves, options)
        self.pi = PolicyHead(self.action_space, options)
        self.vf = dense_head(options, 1)
        key = self.inputs.mask_key
        self.mask = ActionMask(self.action_space, self.observation_space[key], key) if key else None
        self._numpy_step = Derived(NumpyStep.for_module)

    def get_non_inference_attributes(self) -> list[str]:
        # A critic with memory runs in rollouts too, because training starts from its state.
        return ["vf"] if self._has_state or self.options.vf_share_layers else ["vf", "critic"]

    def drop_critic(self) -> None:
        """Keep only what acting needs, for good. The state then has no entry for the critic."""
        self.inference_only, self.critic = True, None
        if hasattr(self, "vf"):
            del self.vf

    def get_initial_state(self) -> dict[str, Any]:
        if not self._has_state:
            return {}
        trunks = {"actor": self.actor, "critic": self.critic}
        return {name: trunk.initial_state() for name, trunk in trunks.items() if trunk}

    def _read(self, batch: Batch) -> tuple[list[Tensor], Any, tuple[int, ...]]:
        """The trunks' inputs, their states, and the batch's leading axes."""
        leading = leading_shape(self.observation_space, batch[Columns.OBS])
        if self._has_state and Columns.STATE_IN not in batch:
            raise ValueError(
                f"This module has state, so the batch needs {Columns.STATE_IN!r}: the dict from "
                "`get_initial_state()` with a batch axis, then each step's `state_out`."
            )
        states = batch[Columns.STATE_IN] if self._has_state else {"actor": {}, "critic": {}}
        return self.inputs.values(batch, len(leading)), states, leading

    def _forward(self, batch: Batch, *, with_values: bool = False, **kwargs: Any) -> dict[str, Any]:
        values, states, leading = self._read(batch)
        if not with_values and layers_run_plainly() and leading[1:] in ((), (1,)):
            if all(map(is_plain_array, values)) and (step := self._numpy_step.of(self)):
                return step(batch, values, states, has_time=len(leading) == 2)
        # Only in training, where nothing reads the state after the padding.
        lengths = batch.get(Columns.SEQ_LENS) if with_values and len(leading) == 2 else None
        dtype = self.pi.dtype
        features, actor_state = self.actor.over_sequences(values, states["actor"], dtype, lengths)
        logits = self.pi(features)
        if (key := self.inputs.mask_key) and self.mask is not None:
            logits = self.mask(logits, batch[Columns.OBS][key])
        outputs, state = {Columns.ACTION_DIST_INPUTS: logits}, {"actor": actor_state}
        if (with_values or self._has_state) and self.critic is not None:
            features, state["critic"] = self.critic.over_sequences(
                values, states["critic"], dtype, lengths
            )
        if with_values:
            # Here and not in `compute_values`, since DDP tracks only what this pass uses.
            outputs[Columns.EMBEDDINGS] = self.vf(features).squeeze(-1).float()
        if self._has_state and None not in state.values():
            # NumPy, in which RLlib stores it, has no bfloat16.
            outputs[Columns.STATE_OUT] = with_precision(state, torch.float32)
        return outputs

    def _forward_train(self, batch: Batch, **kwargs: Any) -> dict[str, Any]:
        return self._forward(batch, with_values=True)

    def check_rollout_batch(self, batch: Batch) -> None:
        if self.options.normalize_observations and NORMALIZED not in batch:
            raise ValueError(
                "`normalize_observations` needs a connector that RLlib does not add. Call "
                "`rlmodule_rnn.configure(config)` before building the algorithm."
            )

    def compute_values(self, batch: Batch, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is not None:
            return embeddings
        if self.inference_only:
            raise RuntimeError("This copy has no value head. Build it with `inference_only=False`.")
        values, states, leading = self._read(batch)
        lengths = batch.get(Columns.SEQ_LENS) if len(leading) == 2 else None
        name = "actor" if self.options.vf_share_layers else "critic"
        features, _ = getattr(self, name).over_sequences(
            values, states[name], self.pi.dtype, lengths
        )
        return self.vf(features).squeeze(-1).float()
