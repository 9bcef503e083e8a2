"""A core of your own: any module with `initial_state` and `forward(x, state)`.

Usage: python examples/custom_core.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys

import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.examples.envs.classes.stateless_cartpole import StatelessCartPole
from torch import Tensor, nn

from rlmodule_rnn import configure, recurrent_spec


class LeakyIntegrator(nn.Module):
    """Compares each input with a running average of the earlier ones."""

    def __init__(self, input_size: int, hidden_size: int, rate: float = 0.8):
        super().__init__()
        self.input_size, self.rate = input_size, rate
        self.read = nn.Linear(2 * input_size, hidden_size)

    def initial_state(self) -> dict[str, Tensor]:
        return {"average": torch.zeros(self.input_size)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        average, changes = state["average"], []
        for step in x.unbind(1):
            changes.append(step - average)
            average = average + self.rate * changes[-1]
        features = torch.cat([x, 10 * torch.stack(changes, dim=1)], dim=-1)
        return self.read(features).tanh(), {"average": average}


def main(iterations: int = 15) -> None:
    spec = recurrent_spec(core=LeakyIntegrator, core_options={"rate": 0.9}, hidden_size=64)
    config = (
        PPOConfig()
        .environment(StatelessCartPole)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
        .training(train_batch_size=2048, minibatch_size=256, num_epochs=4, lr=1e-3)
        .rl_module(rl_module_spec=spec)
    )
    algo = configure(config).build_algo()
    for i in range(1, iterations + 1):
        print(f"iteration {i}: return {algo.train()['env_runners']['episode_return_mean']:.1f}")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
