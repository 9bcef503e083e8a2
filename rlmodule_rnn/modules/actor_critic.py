"""Encoder, core, heads and mask, for algorithms with a policy and a value function."""

from __future__ import annotations

from typing import Any

import tree
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.apis import InferenceOnlyAPI
from torch import Tensor

from rlmodule_rnn.connectors.filters import NORMALIZED
from rlmodule_rnn.distributions import ActionDistribution
from rlmodule_rnn.masks import ActionMask
from rlmodule_rnn.modules.base import BaseModule, Batch
from rlmodule_rnn.modules.heads import PolicyHead, dense_head
from rlmodule_rnn.modules.inputs import Inputs
from rlmodule_rnn.modules.trunk import Trunk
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
        self.critic = None if options.vf_share_layers else Trunk(self.inputs.leaves, options)
        self.pi = PolicyHead(self.action_space, options)
        self.vf = dense_head(options, 1)
        key = self.inputs.mask_key
        self.mask = ActionMask(self.action_space, self.observation_space[key], key) if key else None

    def get_non_inference_attributes(self) -> list[str]:
        # A critic with memory runs in rollouts too, because training starts from its state.
        return ["vf"] if self.actor.has_state or self.options.vf_share_layers else ["vf", "critic"]

    def get_initial_state(self) -> dict[str, Any]:
        if not self.actor.has_state:
            return {}
        trunks = {"actor": self.actor, "critic": self.critic}
        state = {name: trunk.core.initial_state() for name, trunk in trunks.items() if trunk}
        return tree.map_structure(lambda x: x.detach().clone(), state)

    def _run(self, name: str, batch: Batch) -> tuple[Tensor, Any]:
        trunk: Trunk = getattr(self, name)
        axes = len(leading_shape(self.observation_space, batch[Columns.OBS]))
        if trunk.has_state and Columns.STATE_IN not in batch:
            raise ValueError(
                f"This module has state, so the batch needs {Columns.STATE_IN!r}: the dict from "
                "`get_initial_state()` with a batch axis, then each step's `state_out`."
            )
        state = batch[Columns.STATE_IN][name] if trunk.has_state else {}
        return trunk(self.inputs.values(batch, axes), state, like=self.pi.layers[0].weight)

    def _forward(self, batch: Batch, *, with_values: bool = False, **kwargs: Any) -> dict[str, Any]:
        features, actor_state = self._run("actor", batch)
        logits = self.pi(features)
        if self.mask is not None:
            logits = self.mask(logits, batch[Columns.OBS][self.inputs.mask_key])
        outputs, state = {Columns.ACTION_DIST_INPUTS: logits}, {"actor": actor_state}
        if not self.options.vf_share_layers and (with_values or self.actor.has_state):
            features, state["critic"] = self._run("critic", batch)
        if with_values:
            # Here and not in `compute_values`, since DDP tracks only what this pass uses.
            outputs[Columns.EMBEDDINGS] = self.vf(features).squeeze(-1).float()
        if self.actor.has_state:
            # NumPy, in which RLlib stores it, has no bfloat16.
            outputs[Columns.STATE_OUT] = tree.map_structure(
                lambda x: x.float() if x.is_floating_point() else x, state
            )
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
        features, _ = self._run("actor" if self.options.vf_share_layers else "critic", batch)
        return self.vf(features).squeeze(-1).float()
