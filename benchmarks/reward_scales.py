"""PPO, DQN and SAC with their rewards times 0.01, 1 and 100, with `normalize_values` and without.

Usage: python benchmarks/reward_scales.py [--jobs N]

Each finished run is kept in build/reward_scales/, so an interrupted benchmark goes on from there.
"""

from runs import print_table, results, summary

# isort: split
import argparse
import dataclasses

SCALES, SEEDS = (0.01, 1.0, 100.0), (1, 2, 3)
ALGORITHMS = ("PPO", "DQN", "SAC")


def score(algorithm: str, scale: float, normalizes: bool, seed: int) -> float:
    from off_policy_learning import LateEcho, PointBack, Row, final_return

    row = {
        "PPO": Row("PPO", "late echo", LateEcho, 8, {"gamma": 0.5}, {"vf_share_layers": True}),
        "DQN": Row("DQN", "late echo", LateEcho, 4, {"gamma": 0.5}),
        "SAC": Row("SAC", "point back", lambda: PointBack({"length": 3}), 2),
    }[algorithm]
    options = row.options | {"normalize_values": normalizes}
    return final_return(dataclasses.replace(row, options=options, reward_scale=scale), "gru", seed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    rows = [(name, normalizes) for normalizes in (True, False) for name in ALGORITHMS]
    runs = [(name, x, on, seed) for name, on in rows for x in SCALES for seed in SEEDS]
    found = results("reward_scales", score, runs, parser.parse_args().jobs)
    cells = [
        [name, str(on), *(summary([found[name, x, on, seed] for seed in SEEDS]) for x in SCALES)]
        for name, on in rows
    ]
    print_table(
        ["Algorithm", "`normalize_values`", *(f"Rewards times {x:g}" for x in SCALES)], cells
    )


if __name__ == "__main__":
    main()
