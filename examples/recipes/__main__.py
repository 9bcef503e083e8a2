"""Trains one recipe.

Usage, from the folder examples/: python -m recipes NAME [ITERATIONS]
"""

import loopback  # noqa: F401

# isort: split
import importlib
import sys

from rlmodule_rnn import configure


def main(name: str, iterations: int = 10) -> None:
    config = (
        importlib.import_module(f"recipes.{name}")
        .make_config()
        .env_runners(num_env_runners=0, num_envs_per_env_runner=4)
        .training(train_batch_size=1024, minibatch_size=256, num_epochs=4, lr=5e-3)
    )
    algo = configure(config).build_algo()
    for i in range(1, iterations + 1):
        print(f"iteration {i}: return {algo.train()['env_runners']['episode_return_mean']:.2f}")
    algo.stop()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(sys.argv[1], *map(int, sys.argv[2:]))
