"""What the options for games are worth: each example beside a control, with three seeds.

Usage: python benchmarks/games.py [--jobs N] [TASK ...]

Each finished run is kept in build/games/, so an interrupted benchmark goes on from there.
"""

from runs import print_table, results, summary

# isort: split
import argparse
import importlib

import numpy as np

#: Example -> iterations, and the arguments of its `make_config` with the option and without.
TASKS = {
    "knights": (40, True, False),
    "minigrid_memory": (100, "lru", "none"),
    "mappo": (60, True, False),
    "connect_four": (40, "main", "random"),
}
SEEDS, GAMES, LAST = (1, 2, 3), 400, 5


def curve(task: str, choice: object, seed: int) -> list[float]:
    from rlmodule_rnn import configure

    example, iterations = importlib.import_module(task), TASKS[task][0]
    config = example.make_config(*[choice] * (task != "connect_four"))
    algo = configure(config.debugging(seed=seed)).build_algo()
    if task == "connect_four":
        list(example.league(algo, iterations if choice == "main" else 0))
        scores = [example.share_of_wins(algo, GAMES, choice)]
    else:
        found = (algo.train()["env_runners"] for _ in range(iterations))
        scores = [float(result.get("episode_return_mean", "nan")) for result in found]
    algo.stop()
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    runs = [(t, choice, seed) for seed in SEEDS for t in arguments.tasks for choice in TASKS[t][1:]]
    curves = results("games", curve, runs, arguments.jobs)

    def cell(task: str, choice: object) -> str:
        return summary([np.mean(curves[task, choice, seed][-LAST:]) for seed in SEEDS])

    rows = [[task, *(cell(task, x) for x in TASKS[task][1:])] for task in arguments.tasks]
    print_table(["Example", "With the option", "Control"], rows)


if __name__ == "__main__":
    main()
