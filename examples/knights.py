"""An action in two parts, where the legal squares depend on the piece.

Usage: python examples/knights.py [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import sys

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.algorithms.ppo import PPOConfig

from rlmodule_rnn import configure, recurrent_spec

PIECES, SQUARES, COINS, MOVES = 3, 25, 3, 20
ROW, COLUMN = np.divmod(np.arange(SQUARES), 5)
IS_A_JUMP = np.abs((ROW[:, None] - ROW) * (COLUMN[:, None] - COLUMN)) == 2


class Knights(gymnasium.Env):
    """Three knights collect coins. A move to a square that the piece cannot reach is lost."""

    action_space = Dict(piece=Discrete(PIECES), square=Discrete(SQUARES))

    def __init__(self, config: dict) -> None:
        self.by_piece = config["by_piece"]
        squares = MultiBinary([PIECES, SQUARES] if self.by_piece else SQUARES)
        self.observation_space = Dict(
            planes=Box(0, 1, (PIECES + 1, SQUARES)), action_mask=Dict(square=squares)
        )

    def observe(self) -> dict:
        """One plane shows the coins, and one for each piece those that it can reach."""
        legal, coins = IS_A_JUMP[self.pieces], np.isin(np.arange(SQUARES), self.coins)
        mask = legal if self.by_piece else legal.any(0)
        planes = np.vstack([coins, legal & coins]).astype(np.float32)
        return {"planes": planes, "action_mask": {"square": mask.astype(np.int8)}}

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        super().reset(seed=seed)
        self.pieces, self.coins = (
            self.np_random.integers(SQUARES, size=n) for n in (PIECES, COINS)
        )
        self.moves = 0
        return self.observe(), {}

    def step(self, action: dict) -> tuple:
        piece, square, found = action["piece"], action["square"], 0
        if IS_A_JUMP[self.pieces[piece], square]:
            self.pieces[piece], is_taken = square, self.coins == square
            found = int(is_taken.sum())
            self.coins[is_taken] = self.np_random.integers(SQUARES, size=found)
        self.moves += 1
        return self.observe(), float(found), self.moves == MOVES, False, {}


def make_config(by_piece: bool = True) -> PPOConfig:
    depends_on = {"square": "piece"} if by_piece else None
    spec = recurrent_spec(core="none", hidden_size=128, depends_on=depends_on)
    return (
        PPOConfig()
        .environment(Knights, env_config={"by_piece": by_piece}, disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=32)
        .training(train_batch_size=2048, minibatch_size=256, num_epochs=4, lr=2e-3)
        .training(gamma=0.5, lambda_=0.8)
        .rl_module(rl_module_spec=spec)
    )


def main(iterations: int = 40) -> None:
    algo = configure(make_config()).build_algo()
    for i in range(1, iterations + 1):
        result = algo.train()["env_runners"]
        print(f"iteration {i}: return {result.get('episode_return_mean', float('nan')):.2f}")
    algo.stop()


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
