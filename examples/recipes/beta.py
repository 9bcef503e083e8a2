"""A distribution of your own: Beta, for bounded Box actions."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.distribution import Distribution
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import Tensor, nn

from rlmodule_rnn.ported import PortedModule


class Dose(gymnasium.Env):
    """Give ten times the amount that is shown."""

    observation_space = Box(0, 1, (1,))
    action_space = Box(0, 10, (1,))

    def __init__(self, config: Any = None):
        pass

    def observe(self) -> np.ndarray:
        self.shown = self.np_random.random(1, np.float32)
        return self.shown

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        error, self.steps = abs(action[0] / 10 - self.shown[0]), self.steps + 1
        return self.observe(), (1 - float(error)) / 10, self.steps == 10, False, {}


class Beta(Distribution):
    """Actions between -1 and 1, which RLlib rescales to the env's bounds."""

    def __init__(self, inputs: Tensor, greedy: bool = False):
        self.inputs, self.greedy = inputs, greedy
        self.beta = torch.distributions.Beta(*(nn.functional.softplus(inputs) + 1).chunk(2, -1))

    @staticmethod
    def required_input_dim(space: Box, **kwargs: Any) -> int:
        return 2 * space.shape[0]

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> "Beta":
        return cls(logits)

    def to_deterministic(self) -> "Beta":
        return Beta(self.inputs, greedy=True)

    def rsample(self, **kwargs: Any) -> Tensor:
        return 2 * (self.beta.mean if self.greedy else self.beta.rsample()) - 1

    def sample(self, **kwargs: Any) -> Tensor:
        return self.rsample().detach()

    def logp(self, value: Tensor, **kwargs: Any) -> Tensor:
        return self.beta.log_prob(((value + 1) / 2).clamp(1e-6, 1 - 1e-6)).sum(-1)

    def entropy(self, **kwargs: Any) -> Tensor:
        return self.beta.entropy().sum(-1)

    def kl(self, other: "Beta", **kwargs: Any) -> Tensor:
        return torch.distributions.kl_divergence(self.beta, other.beta).sum(-1)


class Bounded(PortedModule):
    def setup(self) -> None:
        self.action_dist_cls = Beta  # First, since `num_outputs` comes from it.
        self.body = nn.Sequential(nn.Linear(self.obs_space.shape[0], 64), nn.Tanh())
        self.pi, self.vf = nn.Linear(64, self.num_outputs), nn.Linear(64, 1)

    def _forward(self, batch: dict, **kwargs: Any) -> dict:
        features = self.body(self.flat_obs_from(batch))
        return {Columns.ACTION_DIST_INPUTS: self.pi(features), Columns.EMBEDDINGS: features}

    def compute_values(self, batch: dict, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self._forward(batch)[Columns.EMBEDDINGS]
        return self.vf(embeddings).squeeze(-1)


def make_config() -> PPOConfig:
    spec = RLModuleSpec(module_class=Bounded)
    return PPOConfig().environment(Dose).rl_module(rl_module_spec=spec).training(gamma=0.5)
