"""A padded set of enemies, a pointer that chooses one, and an extra loss.

Usage: python examples/entities.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.algorithms.ppo import PPOConfig
from torch import Tensor, nn

from rlmodule_rnn import configure, recurrent_spec

MOST = 8


class Targets(gymnasium.Env):
    """Each of ten steps has up to eight enemies, with a health and a bounty. A hit may kill."""

    observation_space = Dict(enemies=Box(0, 1, (MOST, 2)), enemies_mask=MultiBinary(MOST))
    action_space = Discrete(MOST)

    def __init__(self, config: object = None) -> None:
        self.steps = 0

    def observe(self) -> dict:
        self.enemies = self.np_random.random((MOST, 2), np.float32)
        present = np.arange(MOST) < self.np_random.integers(1, MOST + 1)
        return {"enemies": self.enemies, "enemies_mask": present.astype(np.int8)}

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action: int) -> tuple:
        (health, bounty), self.steps = self.enemies[action], self.steps + 1
        return self.observe(), float(bounty * (health < 0.5)), self.steps % 10 == 0, False, {}


class PredictReward(nn.Module):
    def __init__(self, hidden_size: int, observation_space: Dict, action_space: Discrete) -> None:
        super().__init__()
        self.predict = nn.Linear(hidden_size, 1)

    def forward(self, features: Tensor, steps: dict) -> Tensor:
        return 0.1 * (self.predict(features)[:, 0] - steps["rewards"]).square()


def make_config() -> PPOConfig:
    spec = recurrent_spec(core="none", hidden_size=64, pointers="enemies", extra_loss=PredictReward)
    return (
        PPOConfig()
        .environment(Targets)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
        .training(train_batch_size=1024, minibatch_size=256, num_epochs=4, lr=2e-3, gamma=0.5)
        .rl_module(rl_module_spec=spec)
    )


def main(iterations: int = 10) -> None:
    algo = configure(make_config()).build_algo()
    for i in range(1, iterations + 1):
        result = algo.train()["env_runners"]
        print(f"iteration {i}: return {result.get('episode_return_mean', float('nan')):.2f}")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
