"""Connect Four against a league of snapshots. Needs pettingzoo and pygame.

Usage: python examples/connect_four.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from pettingzoo.classic import connect_four_v3
from ray.rllib.algorithms import Algorithm
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.tune import register_env

from rlmodule_rnn import Agent, add_snapshot, configure, random_spec, recurrent_spec
from rlmodule_rnn.parts import Convolution


def against(opponents: list[str]) -> Callable[..., str]:
    """The episode's id decides who plays against "main", and who begins."""

    def mapping(agent: str, episode: object, **kwargs: object) -> str:
        number, side = divmod(int(episode.id_[:8], 16), 2)
        return "main" if agent == f"player_{side}" else opponents[number % len(opponents)]

    return mapping


def make_config() -> PPOConfig:
    register_env("connect_four", lambda _: PettingZooEnv(connect_four_v3.raw_env()))
    board = partial(Convolution, channel_axis=-1, filters=[[32, 4, 1]])
    player = recurrent_spec(
        core="none", hidden_size=64, encoder={"observation": board}, vf_share_layers=True
    )
    specs = {"main": player, "random": random_spec()}
    return (
        PPOConfig()
        .environment("connect_four")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=32)
        .training(train_batch_size=2048, minibatch_size=256, num_epochs=4, lr=1e-3, lambda_=0.9)
        .multi_agent(policies=set(specs), policy_mapping_fn=against(["main"]))
        .rl_module(rl_module_spec=MultiRLModuleSpec(rl_module_specs=specs))
    )


def league(algo: Algorithm, iterations: int) -> Iterator[int]:
    """Trains against itself and its snapshots, and never against the random player."""
    opponents = ["main"]
    for i in range(1, iterations + 1):
        algo.train()
        if i % 10 == 0:
            opponents = [*opponents, f"v{i}"]
            add_snapshot(algo, "main", f"v{i}", policy_mapping_fn=against(opponents))
        yield i


def share_of_wins(algo: Algorithm, games: int, policy: str = "main") -> float:
    """Against the random player, who begins every other game."""
    player, dice = (Agent(algo, policy=name) for name in (policy, "random"))
    env, wins = connect_four_v3.raw_env(), []
    for game in range(games):
        env.reset()
        own = env.agents[game % 2]
        while not any(env.terminations.values()):
            mover = env.agent_selection
            env.step((player if mover == own else dice).act(env.observe(mover)))
        wins.append(env.rewards[own] > 0)
    return float(np.mean(wins))


def main(iterations: int = 40) -> None:
    algo = configure(make_config()).build_algo()
    for i in league(algo, iterations):
        if i % 10 == 1 or i == iterations:
            print(f"iteration {i}: wins {share_of_wins(algo, 50):.0%} against a random player")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
