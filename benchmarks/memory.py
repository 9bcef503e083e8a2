"""Eight POPGym tasks with the paper's wrappers and score: one recipe, beside RLlib's own LSTM.

Usage: python benchmarks/memory.py [--jobs N] [--seeds 1 2 3] [--only lru] [TASK ...]

Each finished run is kept in build/memory/, so an interrupted benchmark goes on from there.
"""

# isort: split
from typing import Any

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
CONTENDERS = ("lru", "rllib")
STEPS = 1_000_000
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
    "lr": [[0, 3e-3], [STEPS, 1e-4]],
}


def make_config(task: str, contender: str) -> Any:
    import gymnasium
    import popgym  # noqa: F401
    from popgym.wrappers import Antialias, PreviousAction
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.tune import register_env

    from rlmodule_rnn import configure, recurrent_spec

    def make_env(_: object) -> gymnasium.Env:
        env = Antialias(PreviousAction(gymnasium.make(f"popgym-{task}-v0").unwrapped))
        return env

    register_env(task, make_env)
    config = (
        PPOConfig()
        .environment(task)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=32)
        .training(gamma=TASKS[task][0], **TRAINING)
    )
    return configure(config.rl_module(rl_module_spec=recurrent_spec(**SPEC)))


def episodes(task: str, contender: str, seed: int) -> list[tuple[int, float]]:
    """The length and the return of each episode that ended within the budget, in their order."""
    played: list[tuple[int, float]] = []

    def note(*, samples: list[Any], **kwargs: object) -> None:
        played.extend((len(x), round(float(x.get_return()), 5)) for x in samples)

    config = make_config(task, contender).callbacks(on_sample_end=note).debugging(seed=seed)
    algo, steps = config.build_algo(), 0
    while steps < STEPS:
        steps = algo.train()["num_env_steps_sampled_lifetime"]
    algo.stop()
    return played
