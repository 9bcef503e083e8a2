"""In place of `Repeated`: a padded Box, and flags that say which of its rows are real."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.utils.spaces.repeated import Repeated
from ray.tune import register_env
from torch import Tensor, nn

from rlmodule_rnn.ported import PortedModule


class Votes(gymnasium.Env):
    """Say whether a list of one to five numbers adds up to more than zero."""

    observation_space = Repeated(Box(-1, 1, (1,)), max_len=5)
    action_space = Discrete(2)

    def observe(self) -> list[np.ndarray]:
        count = self.np_random.integers(1, 6)
        self.votes = list(self.np_random.uniform(-1, 1, (count, 1)).astype(np.float32))
        return self.votes

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[list, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: int) -> tuple[list, float, bool, bool, dict]:
        reward, self.steps = (action == (np.sum(self.votes) > 0)) / 10, self.steps + 1
        return self.observe(), reward, self.steps == 10, False, {}


class Padded(gymnasium.ObservationWrapper):
    def __init__(self, env: gymnasium.Env):
        super().__init__(env)
        item, most = env.observation_space.child_space, env.observation_space.max_len
        items = Box(-np.inf, np.inf, (most, *item.shape))
        self.observation_space = Dict(items=items, real=MultiBinary(most))

    def observation(self, observation: list) -> dict[str, np.ndarray]:
        padded = {key: np.zeros(x.shape, x.dtype) for key, x in self.observation_space.items()}
        for i, item in enumerate(observation):
            padded["items"][i], padded["real"][i] = item, 1
        return padded


class Pooling(PortedModule):
    def setup(self) -> None:
        self.embed = nn.Sequential(nn.Linear(1, 16), nn.Tanh())
        self.pi, self.vf = nn.Linear(16, self.num_outputs), nn.Linear(16, 1)

    def _forward(self, batch: dict, **kwargs: Any) -> dict:
        obs = self.obs_from(batch)
        features = (self.embed(obs["items"]) * obs["real"][..., None]).sum(-2)
        return {Columns.ACTION_DIST_INPUTS: self.pi(features), Columns.EMBEDDINGS: features}

    def compute_values(self, batch: dict, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self._forward(batch)[Columns.EMBEDDINGS]
        return self.vf(embeddings).squeeze(-1)


def make_config() -> PPOConfig:
    register_env("padded_votes", lambda env_config: Padded(Votes()))
    spec = RLModuleSpec(module_class=Pooling)
    return (
        PPOConfig().environment("padded_votes").rl_module(rl_module_spec=spec).training(gamma=0.5)
    )
