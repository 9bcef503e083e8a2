"""Recurrent PPO's speed and memory beside RLlib's and its peers', on equal work.

Usage: python benchmarks/speed.py [--rounds N] [--only RACE ...] [--plot]

Exits with 1 if a target is missed. docs/speed.md has the method.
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
import tempfile
import warnings

import ray
import torch
from ray.rllib.examples.rl_modules.classes.action_masking_rlm import ActionMaskingTorchRLModule
from throughput.legacy_lstm import LegacyLSTM
from throughput.memory import peak_memory
from throughput.on_rllib import (
    AgentActing,
    ModuleActing,
    NewStack,
    OldStack,
    our_spec,
    ported_spec,
    ppo,
    rllibs_spec,
)
from throughput.peers import SB3, Floor
from throughput.race import Contender, Result, race
from throughput.work import BlindCartPole, MaskedCartPole, TwoCartPoles

from rlmodule_rnn import configure

PLOT = ROOT / "docs" / "speed.png"
RLLIB, OURS = "RLlib's LSTM", "`configure`"
WITH_CALLBACK = "`configure`, with a callback"

#: (race, contender) -> the least ratio to the race's first contender.
TARGETS = {
    ("width 64", "spec alone"): 1.2,
    ("width 64", OURS): 2.6,
    ("width 256", OURS): 1.7,
    ("masked", OURS): 2.6,
    ("ported", "its port, with `configure`"): 3.5,
    ("acting", "`Agent.act`"): 4.0,
}


def pair(width: int = 64, env: type = BlindCartPole, runners: int = 0) -> dict[str, Contender]:
    return {
        RLLIB: NewStack(ppo(rllibs_spec(width), env, runners)),
        OURS: NewStack(configure(ppo(our_spec(width), env, runners))),
    }


def peers(width: int) -> dict[str, Contender]:
    return {
        "RLlib's old stack": OldStack(fcnet_hiddens=[width], use_lstm=True, lstm_cell_size=width),
        "sb3-contrib": SB3(width),
        "bare torch": Floor(width),
    }


def narrow() -> dict[str, Contender]:
    listening = ppo(our_spec(64)).callbacks(on_episode_end=lambda **_: None)
    ours = {
        "spec alone": NewStack(ppo(our_spec(64))),
        WITH_CALLBACK: NewStack(configure(listening)),
    }
    return pair(64) | ours | peers(64)


def masked() -> dict[str, Contender]:
    example = rllibs_spec(64, ActionMaskingTorchRLModule)
    return {
        "RLlib's masking example": NewStack(ppo(example, MaskedCartPole)),
        OURS: NewStack(configure(ppo(our_spec(64), MaskedCartPole))),
    }


def ported() -> dict[str, Contender]:
    with tempfile.TemporaryDirectory() as folder:
        return {
            "a legacy LSTM, old stack": OldStack(custom_model=LegacyLSTM),
            "its port, with `configure`": NewStack(configure(ppo(ported_spec(Path(folder))))),
        }


def acting() -> dict[str, Contender]:
    return {
        "RLlib's LSTM and its sampling": ModuleActing(ppo(rllibs_spec(64))),
        "`Agent.act`": AgentActing(ppo(our_spec(64))),
    }


RACES = {
    "width 64": narrow,
    "width 256": lambda: pair(256) | peers(256),
    "masked": masked,
    "ported": ported,
    "acting": acting,
    "remote runner": lambda: pair(runners=1),
    "two agents": lambda: pair(env=TwoCartPoles),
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
        "Race", "Contender", "Per CPU-second", "Ratio (quartiles)", "Target", "Parameters",
        "Gradient steps", "Steps sampled", "Steps trained",
    )  # fmt: skip
    for name in names:
        for contender, result in race(RACES[name](), rounds).items():
            results[name, contender] = result
            low, _, high = statistics.quantiles(result.ratios, method="inclusive")
            target = TARGETS.get((name, contender))
            row(
                name,
                contender,
                f"{result.per_cpu_second:,.0f}",
                "1" if low == high == 1 else f"{result.ratio:.2f} ({low:.2f} to {high:.2f})",
                f"{target} {'met' if result.ratio >= target else 'MISSED'}" if target else "",
                *(f"{count:,}" for count in vars(result.work).values()),
            )
    return results


def report_memory() -> bool:
    """Whether ours is nowhere the higher."""
    header("Peak memory in MiB (added by training)", RLLIB, OURS, "No higher")
    verdicts = []
    for width in (64, 256):
        theirs, ours = (peak_memory(width, is_ours) for is_ours in (False, True))
        verdicts.append(ours[0] <= theirs[0])
        cells = (f"{peak:.0f} ({added:.0f})" for peak, added in (theirs, ours))
        row(f"width {width}", *cells, "met" if verdicts[-1] else "MISSED")
    return all(verdicts)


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
    parser.add_argument("--only", nargs="+", choices=[*RACES, "memory"], default=[*RACES, "memory"])
    parser.add_argument("--plot", action="store_true", help="redraw docs/speed.png")
    arguments = parser.parse_args()
    if arguments.rounds < 2:
        parser.error("--rounds must be 2 or more")
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    results = {}
    if races := [name for name in arguments.only if name in RACES]:
        ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False)
        results = report_speed(races, arguments.rounds)
        ray.shutdown()
        if arguments.plot:
            plot(results)
    is_lean = "memory" not in arguments.only or report_memory()
    is_fast = all(result.ratio >= TARGETS.get(key, 0) for key, result in results.items())
    sys.exit(0 if is_fast and is_lean else 1)


if __name__ == "__main__":
    main()
