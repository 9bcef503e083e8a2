"""Learning curves on POPGym: every core beside RLlib's own LSTM, at equal steps and settings.

Usage: python benchmarks/learning_curves.py [--jobs N]

Each finished run is kept in build/learning_curves/, so an interrupted benchmark goes on from there.
"""

from runs import ROOT, print_table, results, summary

# isort: split
import argparse

import numpy as np

PLOT = ROOT / "docs" / "learning_curves.png"

#: Task -> discount. A step's reward in the first and last depends on that step's action alone.
TASKS = {"RepeatPreviousEasy": 0.5, "PositionOnlyCartPoleEasy": 0.99, "RepeatFirstEasy": 0.5}
RLLIB = "RLlib LSTM"
#: Each contender's options.
OURS = {core: {"core": core} for core in ("gru", "lstm", "lru", "mingru", "attention", "none")} | {
    "mingru with blocks": {"core": "mingru", "core_options": {"blocks": True}},
    "attention with positions": {
        "core": "attention",
        "core_options": {"positions": True, "window": 52},
    },
}
CONTENDERS = [RLLIB, *OURS]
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
        spec = recurrent_spec(hidden_size=WIDTH, **shared, **OURS[contender])
        configure(config.rl_module(rl_module_spec=spec))
    algo = config.build_algo()
    found = [algo.train()["env_runners"] for _ in range(ITERATIONS)]
    algo.stop()
    return [float(result.get("episode_return_mean", "nan")) for result in found]


def report(curves: dict[tuple, list[float]]) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(13, 3.8), layout="constrained")
    rows = {contender: [contender] for contender in CONTENDERS}
    steps = BATCH * np.arange(1, ITERATIONS + 1) / 1000
    for axes, task in zip(figure.subplots(1, len(TASKS)), TASKS, strict=True):
        for contender in CONTENDERS:
            runs = np.array([curves[task, contender, seed] for seed in range(SEEDS)])
            style = {"color": "black", "linestyle": "--"} if contender == RLLIB else {}
            (line,) = axes.plot(steps, runs.mean(0), label=contender, **style)
            axes.fill_between(steps, runs.min(0), runs.max(0), color=line.get_color(), alpha=0.12)
            rows[contender].append(summary(runs[:, -3:].mean(1)))
        axes.set(title=task, xlabel="thousand env steps", ylabel="episode return")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center")
    figure.savefig(PLOT, dpi=100)
    print_table(["Core", *TASKS], list(rows.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=2)
    runs = [(t, c, seed) for c in CONTENDERS for t in TASKS for seed in range(SEEDS)]
    report(results("learning_curves", curve, runs, parser.parse_args().jobs))


if __name__ == "__main__":
    main()
