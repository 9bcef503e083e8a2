"""Eight POPGym tasks with the paper's wrappers and score: one recipe, beside RLlib's own LSTM.

Usage: python benchmarks/memory.py [--jobs N] [--seeds 1 2 3] [--steps N] [--only lru] [TASK ...]

Each finished run is kept in build/memory/, so an interrupted benchmark goes on from there.
"""

from runs import ROOT, print_table, results, summary

# isort: split
import argparse
from typing import Any

import numpy as np

#: Task -> discount, and the best score among the 13 models of Morad et al. (2023), Table 3.
TASKS = {
    "RepeatPreviousMedium": (0.0, 0.789),
    "RepeatPreviousHard": (0.0, 0.191),
    "RepeatFirstMedium": (0.0, 1.000),
    "AutoencodeEasy": (0.0, -0.283),
    "CountRecallEasy": (0.0, 0.509),
    "ConcentrationEasy": (0.7, 0.253),
    "MineSweeperEasy": (0.9, 0.693),
    "NoisyPositionOnlyCartPoleHard": (0.97, 0.404),
}
CONTENDERS = {"lru": "Ours", "rllib": "RLlib's LSTM"}
STEPS = 400_000
#: The paper's score is its best iteration, which has this many steps. Shorter ones are luckier.
WINDOW = 65_536
SPEC = {
    "core": "lru",
    "hidden_size": 64,
    "max_seq_len": None,
    "normalize_values": True,
    "vf_share_layers": True,
    "head_fcnet_hiddens": [64],
    "fcnet_activation": "relu",
}
TRAINING = {
    "train_batch_size": 2048,
    "minibatch_size": 512,
    "num_epochs": 3,
    "lambda_": 0.9,
    "grad_clip": 1.0,
    "use_kl_loss": False,
    "clip_param": 0.2,
    "vf_loss_coeff": 0.25,
}


def make_config(task: str, contender: str, steps: int) -> Any:
    import gymnasium
    import popgym  # noqa: F401
    from popgym.wrappers import Antialias, PreviousAction
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module import RLModuleSpec
    from ray.tune import register_env

    from rlmodule_rnn import configure, recurrent_spec

    def make_env(_: object) -> gymnasium.Env:
        env = Antialias(PreviousAction(gymnasium.make(f"popgym-{task}-v0").unwrapped))
        if contender == "rllib":  # Its module needs a flat Box.
            env = gymnasium.wrappers.FlattenObservation(env)
            env = gymnasium.wrappers.DtypeObservation(env, np.float32)
        return env

    register_env(task, make_env)
    config = (
        PPOConfig()
        .environment(task)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=32, batch_mode="complete_episodes")
        .training(gamma=TASKS[task][0], **TRAINING)
        .training(lr=[[0, 3e-3], [steps, 1e-4]], entropy_coeff=[[0, 0.1], [steps * 4 // 5, 0.0]])
    )
    spec = recurrent_spec(**SPEC)
    if contender == "rllib":
        game = make_env(None).unwrapped
        longest = getattr(game, "max_episode_length", None) or game.episode_length
        shared = {
            key: SPEC[key] for key in ("vf_share_layers", "head_fcnet_hiddens", "fcnet_activation")
        }
        widths = {"fcnet_hiddens": [SPEC["hidden_size"]], "lstm_cell_size": SPEC["hidden_size"]}
        spec = RLModuleSpec(
            model_config={"use_lstm": True, "max_seq_len": longest + 1, **shared, **widths}
        )
    return configure(config.rl_module(rl_module_spec=spec))


def episodes(task: str, contender: str, seed: int, steps: int) -> list[tuple[int, float]]:
    """The length and the return of each episode that ended within the budget, in their order."""
    played: list[tuple[int, float]] = []

    def note(*, samples: list[Any], **kwargs: object) -> None:
        played.extend((len(x), round(float(x.get_return()), 5)) for x in samples)

    config = make_config(task, contender, steps).callbacks(on_sample_end=note).debugging(seed=seed)
    algo = config.build_algo()
    while sum(length for length, _ in played) < steps:
        algo.train()
    algo.stop()
    return played


def curve(played: list[tuple[int, float]], window: int, steps: int) -> np.ndarray:
    """The mean return in each `window` steps, counted back from the end of the budget."""
    lengths, returns = np.transpose(played)
    places = (steps - lengths.cumsum()) // window
    return np.array([returns[places == i].mean() for i in reversed(range(steps // window))])


def draw(
    played: dict[tuple, Any], tasks: list[str], contenders: list[str], seeds: list[int], steps: int
) -> None:
    from matplotlib.figure import Figure

    figure, window = Figure(figsize=(13, 6), layout="constrained"), 20_000
    for axes, task in zip(figure.subplots(2, 4).flat, tasks, strict=False):
        for contender in contenders:
            own = (played[task, contender, seed, steps] for seed in seeds)
            runs = np.array([curve(one, window, steps) for one in own])
            times = (steps - window * np.arange(runs.shape[1])[::-1]) / 1000
            (line,) = axes.plot(times, runs.mean(0), label=CONTENDERS[contender])
            axes.fill_between(times, runs.min(0), runs.max(0), color=line.get_color(), alpha=0.15)
        axes.axhline(
            TASKS[task][1],
            color="black",
            linestyle="--",
            label="The paper's best, after 15 million",
        )
        axes.set(title=task, xlabel="thousand env steps", ylabel="episode return")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    is_whole = steps == STEPS and len(played) >= 3 * len(TASKS) * len(CONTENDERS)
    figure.savefig(path := ROOT / ("docs" if is_whole else "build") / "memory.png", dpi=90)
    print(f"The curves are in {path}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--only", choices=CONTENDERS)
    arguments = parser.parse_args()
    tasks, seeds, steps = arguments.tasks, arguments.seeds, arguments.steps
    if steps < WINDOW:
        parser.error(f"--steps must be at least {WINDOW}, the steps that a score is taken over.")
    if unknown := set(tasks) - TASKS.keys():
        parser.error(f"There is no task {min(unknown)}. Choose from {', '.join(TASKS)}.")
    contenders = [arguments.only] if arguments.only else list(CONTENDERS)
    runs = [(task, name, seed, steps) for name in contenders for seed in seeds for task in tasks]
    played = results("memory", episodes, runs, arguments.jobs)

    def cell(task: str, name: str) -> str:
        own = (played[task, name, seed, steps] for seed in seeds)
        return summary([curve(one, WINDOW, steps).max() for one in own], 3)

    rows = [
        [t, f"{TASKS[t][0]:g}", *(cell(t, x) for x in contenders), f"{TASKS[t][1]:.3f}"]
        for t in tasks
    ]
    print_table(["Task", "Discount", *map(CONTENDERS.get, contenders), "The paper's best"], rows)
    draw(played, tasks, contenders, seeds, steps)


if __name__ == "__main__":
    main()
