"""Recurrent PPO's speed and memory beside RLlib's and its peers', on equal work.

Usage: python benchmarks/speed.py [--rounds N] [--only RACE ...] [--plot]

Exits with 1 if another library wins a race or takes less memory. docs/speed.md has the method.
"""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))
# Ray's workers import the envs, and every process gets one thread.
os.environ.update(PYTHONPATH=str(ROOT / "benchmarks"), OMP_NUM_THREADS="1", PYTHONWARNINGS="ignore")

import loopback  # noqa: F401

# isort: split
import argparse
import logging
import statistics
import warnings
from functools import partial

import ray
import torch
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from throughput import legacy_project
from throughput.lean_peers import RlGames, RslRl, TorchRL
from throughput.memory import peak_memory
from throughput.on_rllib import (
    AgentActing,
    ModuleActing,
    NewStack,
    OldStack,
    lean_spec,
    migrated_project,
    old_ppo,
    our_spec,
    ppo,
    rllibs_spec,
)
from throughput.peers import SB3, Floor
from throughput.race import Contender, Result, race
from throughput.scaling import times_of_a_step
from throughput.work import (
    MANY_ENVS,
    BlindCartPole,
    CartPolesInTurns,
    MaskedCartPole,
    SteeredCartPole,
    TwoCartPoles,
)

from rlmodule_rnn import configure

PLOT = ROOT / "docs" / "speed.png"
RLLIB, OURS = "RLlib's LSTM", "`configure`"


def pair(width: int = 64, env: type = BlindCartPole, runners: int = 0) -> dict[str, Contender]:
    return {
        RLLIB: NewStack(ppo(rllibs_spec(width), env, runners)),
        OURS: NewStack(configure(ppo(our_spec(width), env, runners))),
    }


def with_peers(width: int) -> dict[str, Contender]:
    old = old_ppo(fcnet_hiddens=[width], use_lstm=True, lstm_cell_size=width)
    return pair(width) | {
        "spec alone": NewStack(ppo(our_spec(width))),
        "RLlib's old stack": OldStack(old),
        "sb3-contrib": SB3(width),
        "bare torch": Floor(width),
    }


def with_lean_peers(core: str, width: int) -> dict[str, Contender]:
    return {
        "rsl_rl": RslRl(core, width),
        OURS: NewStack(configure(ppo(lean_spec(core, width), SteeredCartPole, envs=MANY_ENVS))),
        "rl_games": RlGames(core, width),
        "TorchRL": TorchRL(core, width),
    }


def log_last_reward(*, episode: object, metrics_logger: object, **kwargs: object) -> None:
    metrics_logger.log_value("last_reward", episode.get_rewards(-1))


def with_callback_and_filter() -> dict[str, Contender]:
    theirs = ppo(rllibs_spec(64)).env_runners(env_to_module_connector=lambda *_: MeanStdFilter())
    ours = ppo(our_spec(64, normalize_observations=True))
    return {
        RLLIB: NewStack(theirs.callbacks(on_episode_end=log_last_reward)),
        OURS: NewStack(configure(ours.callbacks(on_episode_end=log_last_reward))),
    }


def masked() -> dict[str, Contender]:
    example = rllibs_spec(64, ActionMaskingTorchRLModule)
    return {
        "RLlib's masking example": NewStack(ppo(example, MaskedCartPole)),
        OURS: NewStack(configure(ppo(our_spec(64), MaskedCartPole))),
    }


def migrated() -> dict[str, Contender]:
    return {
        "the project, on the old stack": OldStack(legacy_project.build()),
        "after `migrate`": NewStack(migrated_project().build()),
    }


def acting() -> dict[str, Contender]:
    return {
        "RLlib's LSTM and its sampling": ModuleActing(ppo(rllibs_spec(64))),
        "`Agent.act`": AgentActing(ppo(our_spec(64))),
    }


RACES = {
    "width 64": partial(with_peers, 64),
    "width 256": partial(with_peers, 256),
    "masked": masked,
    "callback and filter": with_callback_and_filter,
    "two agents": partial(pair, env=TwoCartPoles),
    "turns": partial(pair, env=CartPolesInTurns),
    "remote runner": partial(pair, runners=1),
    "migrated": migrated,
    "acting": acting,
} | {
    f"{core.upper()} {width}": partial(with_lean_peers, core, width)
    for width in (64, 256)
    for core in ("lstm", "gru")
}


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))


def report_speed(names: list[str], rounds: int) -> dict[tuple[str, str], Result]:
    results = {}
    header(
        "Race", "Contender", "Per CPU-second", "Ratio (quartiles)", "Parameters",
        "Gradient steps", "Steps sampled", "Steps trained",
    )  # fmt: skip
    for name in names:
        for contender, result in race(RACES[name](), rounds).items():
            results[name, contender] = result
            low, _, high = statistics.quantiles(result.ratios, method="inclusive")
            row(
                name,
                contender,
                f"{result.per_cpu_second:,.0f}",
                "1" if low == high == 1 else f"{result.ratio:.2f} ({low:.2f} to {high:.2f})",
                *(f"{count:,}" for count in vars(result.work).values()),
            )
    return results


def wins_every_race(results: dict[tuple[str, str], Result]) -> bool:
    """The names of our contenders have code in them. Bare torch is a bound, and no rival."""
    rivals = {key: result.ratio for key, result in results.items() if key[1] != "bare torch"}
    fastest = (max((key for key in rivals if key[0] == name), key=rivals.get) for name, _ in rivals)
    return all("`" in contender for _, contender in fastest)


def report_memory() -> bool:
    """Whether ours is nowhere the higher."""
    header("Peak memory in MiB (added by training)", RLLIB, OURS, "No higher")
    verdicts = []
    for width in (64, 256):
        theirs, ours = (peak_memory(width, is_ours) for is_ours in (False, True))
        verdicts.append(ours[0] <= theirs[0])
        cells = (f"{peak:.0f} ({added:.0f})" for peak, added in (theirs, ours))
        row(f"width {width}", *cells, "yes" if verdicts[-1] else "NO")
    return all(verdicts)


def report_scaling() -> None:
    header("Envs of a runner", "Batch", "Remote runners", "Microseconds for a step")
    for found in times_of_a_step():
        row(*(f"{number:,.0f}" for number in found))


def plot(results: dict[tuple[str, str], Result]) -> None:
    from matplotlib.figure import Figure

    races = list(dict.fromkeys(name for name, _ in results))
    by_race = [{c: r.ratio for (n, c), r in results.items() if n == name} for name in races]
    figure = Figure(figsize=(8, 1 + 0.3 * len(results)), layout="constrained")
    heights = list(map(len, by_race))
    panels = figure.subplots(len(races), sharex=True, height_ratios=heights, squeeze=False)[:, 0]
    for axes, name, ratios in zip(panels, races, by_race, strict=True):
        colours = ["tab:blue" if "`" in c or c == "spec alone" else "silver" for c in ratios]
        labels = [contender.replace("`", "") for contender in ratios]
        axes.bar_label(axes.barh(labels, ratios.values(), color=colours), fmt="%.1f", padding=3)
        axes.set_ylabel(name.replace(" ", "\n"), rotation=0, ha="right", va="center", weight="bold")
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.align_ylabels()
    panels[-1].set_xlabel("speed per CPU-second, as a multiple of each group's first bar")
    figure.savefig(PLOT, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--rounds", type=int, default=9)
    parts = [*RACES, "scaling", "memory"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--plot", action="store_true", help="redraw docs/speed.png")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("--rounds must be 2 or more")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False)
    races = [name for name in arguments.only if name in RACES]
    results = report_speed(races, arguments.rounds) if races else {}
    if "scaling" in arguments.only:
        report_scaling()
    ray.shutdown()
    if arguments.plot and results:
        plot(results)
    is_lean = "memory" not in arguments.only or report_memory()
    sys.exit(0 if wins_every_race(results) and is_lean else 1)


if __name__ == "__main__":
    main()
