"""An action whose second part is drawn knowing the first."""

from typing import Any

import gymnasium
import torch
from gymnasium.spaces import Discrete, MultiDiscrete
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.distribution.distribution import Distribution
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import Tensor, nn

from rlmodule_rnn.ported import PortedModule

FIRST, SECOND = 3, 4


class Sum(gymnasium.Env):
    """Name two numbers that add up to the one shown."""

    observation_space = Discrete(FIRST + SECOND - 1)
    action_space = MultiDiscrete([FIRST, SECOND])

    def __init__(self, config: Any = None):
        pass

    def observe(self) -> int:
        self.goal = int(self.np_random.integers(FIRST + SECOND - 1))
        return self.goal

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[int, dict]:
        super().reset(seed=seed)
        self.steps = 0
        return self.observe(), {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict]:
        reward, self.steps = (sum(action) == self.goal) / 10, self.steps + 1
        return self.observe(), reward, self.steps == 10, False, {}


class Chained(Distribution):
    """Takes the first part's logits, then the second part's for each value of the first."""

    def __init__(self, inputs: Tensor, greedy: bool = False):
        self.inputs, self.greedy = inputs, greedy
        first = inputs[..., :FIRST].log_softmax(-1)
        second = inputs[..., FIRST:].unflatten(-1, (FIRST, SECOND)).log_softmax(-1)
        self.log_probs = (first[..., None] + second).flatten(-2)  # One for each pair.

    @staticmethod
    def required_input_dim(space: MultiDiscrete, **kwargs: Any) -> int:
        return FIRST + FIRST * SECOND

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: Any) -> "Chained":
        return cls(logits)

    def to_deterministic(self) -> "Chained":
        return Chained(self.inputs, greedy=True)

    def sample(self, **kwargs: Any) -> Tensor:
        pairs = torch.distributions.Categorical(logits=self.log_probs)
        pair = pairs.mode if self.greedy else pairs.sample()
        return torch.stack([pair // SECOND, pair % SECOND], dim=-1)

    def rsample(self, **kwargs: Any) -> Tensor:
        raise NotImplementedError("A discrete action has no differentiable sample.")

    def logp(self, value: Tensor, **kwargs: Any) -> Tensor:
        pair = (value[..., :1] * SECOND + value[..., 1:]).long()
        return self.log_probs.gather(-1, pair).squeeze(-1)

    def entropy(self, **kwargs: Any) -> Tensor:
        return -(self.log_probs.exp() * self.log_probs).sum(-1)

    def kl(self, other: "Chained", **kwargs: Any) -> Tensor:
        return (self.log_probs.exp() * (self.log_probs - other.log_probs)).sum(-1)


class TwoParts(PortedModule):
    def setup(self) -> None:
        self.action_dist_cls = Chained
        self.gru = nn.GRU(self.obs_space.shape[0], 32, batch_first=True)
        self.first, self.vf = nn.Linear(32, FIRST), nn.Linear(32, 1)
        self.second = nn.Sequential(nn.Linear(32 + FIRST, 32), nn.Tanh(), nn.Linear(32, SECOND))

    def get_initial_state(self) -> dict[str, Tensor]:
        return {"h": torch.zeros(32)}

    def logits(self, features: Tensor, batch: dict) -> tuple[Tensor, Tensor]:
        """`[B, T, FIRST]`, and `[B, T, FIRST, SECOND]` from one call for each first part."""
        one_hots = torch.eye(FIRST).to(features).expand(*features.shape[:-1], -1, -1)
        rows = [self.second(torch.cat([features, x], dim=-1)) for x in one_hots.unbind(-2)]
        return self.first(features), torch.stack(rows, dim=-2)

    def _forward(self, batch: dict, **kwargs: Any) -> dict:
        features, h = self.gru(self.flat_obs_from(batch), batch[Columns.STATE_IN]["h"][None])
        first, second = self.logits(features, batch)
        return {
            Columns.ACTION_DIST_INPUTS: torch.cat([first, second.flatten(-2)], dim=-1),
            Columns.STATE_OUT: {"h": h[0]},
            Columns.EMBEDDINGS: features,
        }

    def compute_values(self, batch: dict, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self._forward(batch)[Columns.EMBEDDINGS]
        return self.vf(embeddings).squeeze(-1)


def make_config() -> PPOConfig:
    spec = RLModuleSpec(module_class=TwoParts)
    return PPOConfig().environment(Sum).rl_module(rl_module_spec=spec).training(gamma=0.5)
