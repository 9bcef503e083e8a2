"""DQN, SAC, BC and MARWIL on tasks that need memory, each beside the same module without a core.

Usage: python benchmarks/off_policy_learning.py [--only WORD ...] [--seeds N]

Exits with 1 unless memory wins every row on every seed.
"""

import os
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))
# Ray's workers import the tasks.
os.environ.update(PYTHONPATH=str(ROOT / "examples"), OMP_NUM_THREADS="1", PYTHONWARNINGS="ignore")

import loopback  # noqa: F401

# isort: split
import argparse
import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import ray
from gymnasium.wrappers import TransformReward
from memory_tasks import CueAndMask, LateEcho, PointBack, blind_pendulum, mean_return, record
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.marwil import MARWILConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.tune import register_env

from rlmodule_rnn import Agent, configure, recurrent_q_spec, recurrent_sac_spec, recurrent_spec

#: Env steps between two updates, and in an iteration.
ENVS, ITERATION = 8, 1000
PAST = {"prev_action": True}
PENDULUM = PAST | {"normalize_values": True}


@dataclass(frozen=True)
class Row:
    algorithm: str
    task: str
    env: Callable[[], object]
    #: Of 1,000 env steps, or offline of 100 updates.
    iterations: int
    training: dict = field(default_factory=dict)
    options: dict = field(default_factory=dict)
    #: For training only. Returns are reported as the task gives them.
    reward_scale: float = 1.0


def cue() -> CueAndMask:
    return CueAndMask({"length": 10})


ROWS = [
    Row("DQN", "cue and mask", cue, 3),
    Row("DQN", "late echo", LateEcho, 8, {"burn_in_len": 4, "gamma": 0.5}),
    Row("SAC", "cue and mask", cue, 3),
    Row("SAC", "point back", lambda: PointBack({"length": 6}), 4),
    Row("SAC", "blind pendulum", blind_pendulum, 30, {"tau": 0.02}, PENDULUM),
    Row("SAC", "blind pendulum / 10", blind_pendulum, 30, {"tau": 0.02}, PAST, reward_scale=0.1),
    Row("BC", "late echo", LateEcho, 2),
    Row("MARWIL", "cue and mask", cue, 4, {"moving_average_sqd_adv_norm_start": 0.1}),
]


def online(row: Row, options: dict) -> object:
    if row.algorithm == "PPO":
        config = PPOConfig().training(train_batch_size=ITERATION, minibatch_size=125, num_epochs=4)
        config.training(lr=3e-3).env_runners(num_envs_per_env_runner=ENVS)
        return config.rl_module(rl_module_spec=recurrent_spec(**options))
    if row.algorithm == "DQN":
        config, spec = DQNConfig(), recurrent_q_spec(**options)
        config.training(lr=3e-3, epsilon=[[0, 1.0], [3000, 0.05]], target_network_update_freq=200)
    else:
        config, spec = SACConfig(), recurrent_sac_spec(**options)
        config.training(actor_lr=3e-3, critic_lr=3e-3, alpha_lr=1e-2, initial_alpha=0.2)
    return (
        config.rl_module(rl_module_spec=spec)
        .env_runners(num_envs_per_env_runner=ENVS)
        .training(train_batch_size_per_learner=128, num_steps_sampled_before_learning_starts=500)
        .reporting(min_sample_timesteps_per_iteration=ITERATION, min_time_s_per_iteration=0)
    )


def offline(row: Row, options: dict, folder: str, seed: int) -> object:
    # MARWIL's data is a random policy's, so all that it learns comes from the returns.
    env = row.env()
    record(env, folder, episodes=600, share_of_best=row.algorithm == "BC", seed=seed)
    return (
        (BCConfig() if row.algorithm == "BC" else MARWILConfig())
        .environment(observation_space=env.observation_space, action_space=env.action_space)
        .rl_module(rl_module_spec=recurrent_spec(**options))
        .offline_data(input_=folder, input_read_episodes=True, dataset_num_iters_per_learner=100)
        .offline_data(materialize_mapped_data=True)
        .training(train_batch_size_per_learner=64, lr=3e-3)
    )


def final_return(row: Row, core: str, seed: int) -> float:
    options = {"core": core, "hidden_size": 32, "max_seq_len": 12, **row.options}
    register_env("task", lambda _: TransformReward(row.env(), lambda r: r * row.reward_scale))
    with tempfile.TemporaryDirectory() as folder:
        is_online = row.algorithm not in ("BC", "MARWIL")
        config = online(row, options) if is_online else offline(row, options, folder, seed)
        config.environment("task", disable_env_checking=True).env_runners(num_env_runners=0)
        algo = configure(config.training(**row.training).debugging(seed=seed)).build_algo()
        for _ in range(row.iterations):
            algo.train()
        agent = Agent(algo)
        algo.stop()
    is_short = row.env is not blind_pendulum
    return mean_return(agent, row.env(), episodes=200 if is_short else 20)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", nargs="+", default=[""], help="words of an algorithm or task")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    ray.init(num_cpus=4, include_dashboard=False, log_to_driver=False)
    print('| Algorithm | Task | `core="gru"` | `core="none"` |\n|---|---|---|---|')
    wins = []
    for row in ROWS:
        if any(word in f"{row.algorithm} {row.task}" for word in arguments.only):
            ours, control = (
                np.array([final_return(row, core, seed) for seed in range(arguments.seeds)])
                for core in ("gru", "none")
            )
            wins.append(ours.min() > control.max())
            cells = [f"{x.mean():.2f} ({x.min():.2f} to {x.max():.2f})" for x in (ours, control)]
            print("|", " | ".join([row.algorithm, row.task, *cells]), "|", flush=True)
    sys.exit(0 if wins and all(wins) else 1)


if __name__ == "__main__":
    main()
