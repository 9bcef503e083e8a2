"""The learners' part of `normalize_values`."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module import RLModule

from rlmodule_rnn.layers.scales import RewardScale, ValueScale
from rlmodule_rnn.modules.recurrent import RecurrentModule


def value_scale_of(module: RLModule) -> ValueScale | None:
    return getattr(module, "value_scale", None) if isinstance(module, RecurrentModule) else None


def reward_scale_of(module: RLModule) -> RewardScale | None:
    return module.reward_scale if isinstance(module, RecurrentModule) else None


class NotesRewards(TorchLearner):
    """The scale of `prev_reward` changes only between updates, as the weights of rollouts do."""

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rewards_seen: dict[str, list[torch.Tensor]] = {}

    def before_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().before_gradient_based_update(timesteps=timesteps)
        for _, module in self.module.items():
            if reward_scale_of(module.unwrapped()):
                module.unwrapped().has_own_learner = True

    def compute_losses(self, *, fwd_out: dict[str, Any], batch: dict[str, Any]) -> Any:
        for name in fwd_out:
            if reward_scale_of(self.module[name].unwrapped()):
                self._rewards_seen.setdefault(name, []).append(
                    batch[name][Columns.REWARDS].flatten()
                )
        return super().compute_losses(fwd_out=fwd_out, batch=batch)

    def after_gradient_based_update(self, *, timesteps: dict[str, Any]) -> None:
        super().after_gradient_based_update(timesteps=timesteps)
        while self._rewards_seen:
            name, seen = self._rewards_seen.popitem()
            self.module[name].unwrapped().reward_scale.add(torch.cat(seen))


def in_spreads(
    module: RLModule, config: AlgorithmConfig, batch: Any, fwd_out: dict[str, Any]
) -> tuple[AlgorithmConfig, Any, dict[str, Any]]:
    """What PPO's loss takes, with the critic's error in spreads of its targets, and not capped.

    The cap would leave a rare reward, which is many spreads away, without a gradient.
    """
    if not (scale := value_scale_of(module)):
        return config, batch, fwd_out
    config = copy.copy(config)
    vars(config)["vf_clip_param"] = math.inf
    batch, fwd_out = dict(batch), dict(fwd_out)
    batch[Columns.VALUE_TARGETS] = scale.in_spreads(batch[Columns.VALUE_TARGETS])
    fwd_out[Columns.EMBEDDINGS] = scale.in_spreads(fwd_out[Columns.EMBEDDINGS])
    return config, batch, fwd_out
