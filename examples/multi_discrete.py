"""PPO with MultiDiscrete actions, an LSTM and action masks, and no model to write.

Usage: python examples/multi_discrete.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Dict, MultiBinary, MultiDiscrete
from ray.rllib.algorithms.ppo import PPOConfig

from rlmodule_rnn import configure, recurrent_spec

DIALS = [3, 4, 5]


class Safe(gymnasium.Env):
    """Set three dials to the code shown one step earlier. Some wrong positions are jammed."""

    action_space = MultiDiscrete(DIALS)
    # One mask for all dials: 3 + 4 + 5 entries.
    observation_space = Dict(code=MultiDiscrete(DIALS), action_mask=MultiBinary(sum(DIALS)))

    def __init__(self, config: Any = None):
        pass

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.codes = [np.zeros(3, int)]
        return self.observe(), {}

    def observe(self) -> dict[str, np.ndarray]:
        self.codes.append(self.np_random.integers(DIALS))
        mask = self.np_random.random(sum(DIALS)) < 0.8
        mask[np.cumsum([0, *DIALS[:-1]]) + self.codes[-2]] = True
        return {"code": self.codes[-1], "action_mask": mask.astype(np.int8)}

    def step(self, action: np.ndarray) -> tuple[Any, float, bool, bool, dict]:
        reward, is_last = (action == self.codes[-2]).mean() / 10, len(self.codes) > 10
        return self.observe(), reward, is_last, False, {}


def main(iterations: int = 15) -> None:
    config = (
        PPOConfig()
        .environment(Safe)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
        .training(train_batch_size=2048, minibatch_size=256, num_epochs=4, lr=3e-3, gamma=0.3)
        .rl_module(rl_module_spec=recurrent_spec(core="lstm", hidden_size=64, max_seq_len=11))
    )
    algo = configure(config).build_algo()
    for i in range(1, iterations + 1):
        score = algo.train()["env_runners"]["episode_return_mean"]
        print(f"iteration {i}: {score:.0%} of the dials right")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
