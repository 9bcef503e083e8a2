"""A mask for the second part of an action that depends on the first part."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiBinary, MultiDiscrete
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import Tensor

from recipes.autoregressive import FIRST, SECOND, TwoParts


class Board(gymnasium.Env):
    """Choose a piece and a square that it can reach. Farther squares pay more."""

    observation_space = Dict(legal=MultiBinary([FIRST, SECOND]))
    action_space = MultiDiscrete([FIRST, SECOND])

    def __init__(self, config: Any = None):
        pass

    def observe(self) -> dict[str, np.ndarray]:
        self.legal = (self.np_random.random((FIRST, SECOND)) < 0.3).astype(np.int8)
        self.legal[self.np_random.integers(FIRST), 0] = 1
        return {"legal": self.legal}

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict, float, bool, bool, dict]:
        piece, square = action
        if not self.legal[piece, square]:
            raise ValueError(f"Piece {piece} cannot reach square {square}.")
        self.steps += 1
        return self.observe(), square / 30, self.steps == 10, False, {}


class MaskedParts(TwoParts):
    def logits(self, features: Tensor, batch: dict) -> tuple[Tensor, Tensor]:
        first, second = super().logits(features, batch)
        legal = self.obs_from(batch)["legal"].bool()  # [B, T, FIRST, SECOND]
        return first.masked_fill(~legal.any(-1), -1e9), second.masked_fill(~legal, -1e9)


def make_config() -> PPOConfig:
    return (
        PPOConfig()
        .environment(Board, disable_env_checking=True)  # The check takes random actions.
        .rl_module(rl_module_spec=RLModuleSpec(module_class=MaskedParts))
        .training(gamma=0.5)
    )
