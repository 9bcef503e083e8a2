"""A rollout step of the actor-critic on the CPU, from the twins of its layers."""

from __future__ import annotations

from typing import Any

import torch
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from rlmodule_rnn.modules.twins import head_twin, mask_twin, trunk_twin


class NumpyStep:
    def __init__(self, module: Any) -> None:
        self.has_state, self.mask_key = module.actor.has_state, module.inputs.mask_key
        self.actor, self.head = trunk_twin(module.actor), head_twin(module.pi)
        self.mask = module.mask and mask_twin(module.mask)
        # Only its state is needed.
        self.critic = self.has_state and module.critic and trunk_twin(module.critic)

    @classmethod
    def for_module(cls, module: nn.Module) -> NumpyStep | None:
        """None where the weights are not all plain float32 on the CPU."""
        weights = list(module.parameters())
        fits = all(
            type(w) is nn.Parameter and w.is_cpu and w.dtype is torch.float32 for w in weights
        )
        return cls(module) if fits else None

    def __call__(self, batch: Any, values: list[Tensor], states: Any, has_time: bool) -> Any:
        arrays = [x.numpy()[:, 0] if has_time else x.numpy() for x in values]
        features, actor_state = self.actor(arrays, states["actor"])
        logits = self.head(features)
        if self.mask:
            logits = self.mask(logits, batch[Columns.OBS][self.mask_key])
        logits = logits[:, None] if has_time else logits
        outputs: dict[str, Any] = {Columns.ACTION_DIST_INPUTS: torch.from_numpy(logits)}
        if self.has_state:
            outputs[Columns.STATE_OUT] = state = {"actor": actor_state}
            if self.critic:
                state["critic"] = self.critic(arrays, states["critic"])[1]
        return outputs
