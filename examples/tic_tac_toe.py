"""Self-play on PettingZoo's tic-tac-toe: turns, masks and memory. Needs pettingzoo and pygame.

Usage: python examples/tic_tac_toe.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys

from pettingzoo.classic import tictactoe_v3
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.wrappers.pettingzoo_env import PettingZooEnv
from ray.tune import register_env

from rlmodule_rnn import configure, recurrent_spec


def main(iterations: int = 15) -> None:
    # The raw env raises on an illegal move, where the usual one just ends the game.
    register_env("tic_tac_toe", lambda _: PettingZooEnv(tictactoe_v3.raw_env()))
    config = (
        PPOConfig()
        .environment("tic_tac_toe")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        .training(train_batch_size=1024, minibatch_size=128, num_epochs=4, lr=1e-3)
        .multi_agent(policies={"player_1", "player_2"}, policy_mapping_fn=lambda agent, *_: agent)
        .rl_module(rl_module_spec=recurrent_spec(core="gru", hidden_size=64, max_seq_len=6))
    )
    algo = configure(config).build_algo()
    for i in range(1, iterations + 1):
        returns = algo.train()["env_runners"]["module_episode_returns_mean"]
        print(f"iteration {i}: the first player scores {returns['player_1']:+.2f}")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
