"""A module made of the library's parts, trained and then served to two players.

Usage: python examples/own_module.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys

from memory_tasks import CueAndMask
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module import RLModuleSpec
from torch import Tensor, nn

from rlmodule_rnn import Agent, configure, parts


class Player(parts.Module):
    def setup(self) -> None:
        space = self.observation_space
        self.encoder = parts.ObservationEncoder(space["cue"], hiddens=[32])
        self.core = parts.GRU(self.encoder.size, 32)
        self.pi, self.vf = nn.Linear(32, self.num_outputs), nn.Linear(32, 1)
        self.mask = parts.ActionMask(self.action_space, space["action_mask"])

    def get_initial_state(self) -> dict:
        return self.core.initial_state()

    def _forward(self, batch: dict, **kwargs: object) -> dict:
        obs = batch[Columns.OBS]
        features, state = self.core(self.encoder(obs["cue"]), batch[Columns.STATE_IN])
        return {
            Columns.ACTION_DIST_INPUTS: self.mask(self.pi(features), obs["action_mask"]),
            Columns.STATE_OUT: state,
            Columns.EMBEDDINGS: features,
        }

    def compute_values(self, batch: dict, embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self._forward(batch)[Columns.EMBEDDINGS]
        return self.vf(embeddings).squeeze(-1)


def main(iterations: int = 8) -> None:
    config = (
        PPOConfig()
        .environment(CueAndMask, disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
        .training(train_batch_size=512, minibatch_size=128, num_epochs=4, lr=5e-3)
        .rl_module(rl_module_spec=RLModuleSpec(Player))
    )
    algo = configure(config).build_algo()
    for i in range(1, iterations + 1):
        print(f"iteration {i}: return {algo.train()['env_runners']['episode_return_mean']:.2f}")
    agent, env = Agent(algo), CueAndMask()
    algo.stop()

    action = agent.act(env.reset()[0], agent_id="first")
    agent.set_memory("second", agent.get_memory("first"))  # It takes over the game.
    print(agent.decide(env.step(action)[0], agent_id="second"))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
