"""Learning curves on POPGym: every core beside RLlib's own LSTM, at equal steps and settings.

Usage: python benchmarks/learning_curves.py [--jobs N]

Each finished run is kept in build/learning_curves/, so an interrupted benchmark goes on from there.
"""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))

import loopback  # noqa: F401

# isort: split
import argparse
import json
import subprocess
import time

import numpy as np

RUNS = ROOT / "build" / "learning_curves"
PLOT = ROOT / "docs" / "learning_curves.png"

#: Task -> discount. A step's reward in the first and last depends on that step's action alone.
TASKS = {"RepeatPreviousEasy": 0.5, "PositionOnlyCartPoleEasy": 0.99, "RepeatFirstEasy": 0.5}
RLLIB = "RLlib LSTM"
CONTENDERS = [RLLIB, "lstm", "gru", "mingru", "attention", "none"]
SEEDS = 3
WIDTH, MAX_SEQ_LEN, BATCH, ITERATIONS = 64, 32, 2048, 20


def curve(task: str, contender: str, seed: int) -> list[float]:
    import gymnasium
    import popgym  # noqa: F401
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec
    from ray.tune import register_env

    from rlmodule_rnn import configure, recurrent_spec

    def make_env(_: object) -> gymnasium.Env:
        # RLlib's module needs a flat Box, so everyone gets one.
        env = gymnasium.wrappers.FlattenObservation(gymnasium.make(f"popgym-{task}-v0"))
        return gymnasium.wrappers.DtypeObservation(env, np.float32)

    register_env(task, make_env)
    config = (
        PPOConfig()
        .environment(task)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=16)
        .training(train_batch_size=BATCH, minibatch_size=256, num_epochs=4, lr=3e-3)
        .training(gamma=TASKS[task], lambda_=0.95)
        .reporting(metrics_num_episodes_for_smoothing=32)
        .debugging(seed=seed)
    )
    shared = {"fcnet_hiddens": [WIDTH], "max_seq_len": MAX_SEQ_LEN, "vf_share_layers": False}
    if contender == RLLIB:
        model_config = {"use_lstm": True, "lstm_cell_size": WIDTH, **shared}
        config.rl_module(rl_module_spec=RLModuleSpec(model_config=model_config))
    else:
        spec = recurrent_spec(core=contender, hidden_size=WIDTH, **shared)
        configure(config.rl_module(rl_module_spec=spec))
    algo = config.build_algo()
    results = [algo.train()["env_runners"] for _ in range(ITERATIONS)]
    algo.stop()
    return [float(result.get("episode_return_mean", "nan")) for result in results]


def path_of(task: str, contender: str, seed: int) -> Path:
    return RUNS / f"{task}-{contender}-{seed}.json"


def work(job: int, jobs: int) -> None:
    import ray
    import torch

    torch.set_num_threads(1)
    ray.init(num_cpus=1, include_dashboard=False)
    runs = [(t, c, seed) for c in CONTENDERS for t in TASKS for seed in range(SEEDS)]
    for run in runs[job::jobs]:
        if not path_of(*run).exists():
            started, returns = time.monotonic(), curve(*run)
            path_of(*run).write_text(json.dumps(returns))
            print(*run, f"{returns[-1]:.2f} in {time.monotonic() - started:.0f} s", flush=True)


def report() -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    rows = {contender: [contender] for contender in CONTENDERS}
    steps = BATCH * np.arange(1, ITERATIONS + 1) / 1000
    for axes, task in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
        for contender in CONTENDERS:
            files = (path_of(task, contender, seed) for seed in range(SEEDS))
            runs = np.array([json.loads(file.read_text()) for file in files])
            style = {"color": "black", "linestyle": "--"} if contender == RLLIB else {}
            (line,) = axes.plot(steps, runs.mean(0), label=contender, **style)
            axes.fill_between(steps, runs.min(0), runs.max(0), color=line.get_color(), alpha=0.12)
            final = runs[:, -3:].mean(1)
            rows[contender].append(f"{final.mean():.2f} ({final.min():.2f} to {final.max():.2f})")
        axes.set(title=task, xlabel="thousand env steps", ylabel="episode return")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(PLOT, dpi=100)
    for cells in (["Core", *TASKS], ["---"] * (1 + len(TASKS)), *rows.values()):
        print("|", " | ".join(cells), "|")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--job", type=int, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    RUNS.mkdir(parents=True, exist_ok=True)
    if arguments.job is not None:
        return work(arguments.job, arguments.jobs)
    command = [sys.executable, __file__, "--jobs", str(arguments.jobs), "--job"]
    workers = [subprocess.Popen([*command, str(job)]) for job in range(arguments.jobs)]
    if any([worker.wait() for worker in workers]):  # noqa: C419
        sys.exit("A run failed.")
    report()


if __name__ == "__main__":
    main()
