"""Migrates a copy of legacy_project/, verifies it, and trains one of the ports."""

import loopback  # noqa: F401

# isort: split
import importlib
import logging
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

LEGACY = Path(__file__).parent / "legacy_project"
GOAL = 0.9


def migrate(project: Path, *arguments: str) -> int:
    print(f"\n$ migrate {' '.join(arguments)}", flush=True)
    return subprocess.run([sys.executable, "-m", "migrate", *arguments], cwd=project).returncode


def train(project: Path) -> float:
    import ray
    from ray.rllib.algorithms.ppo import PPOConfig
    from ray.rllib.core.rl_module.rl_module import RLModuleSpec

    from rlmodule_rnn import configure

    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    ray.init(num_cpus=1, include_dashboard=False, logging_level=logging.ERROR)
    sys.path.insert(0, str(project))
    scout = importlib.import_module("models.scout").Scout
    old_model_dict = {"max_seq_len": 10, "custom_model_config": {"width": 32}}
    config = (
        PPOConfig()
        .environment(importlib.import_module("envs").Echo)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=8)
        .training(train_batch_size=800, minibatch_size=200, num_epochs=4, lr=1e-2, gamma=0.5)
        .rl_module(rl_module_spec=RLModuleSpec(module_class=scout, model_config=old_model_dict))
        .debugging(seed=0)
    )
    algo = configure(config).build_algo()
    for iteration in range(1, 31):
        score = algo.train()["env_runners"]["episode_return_mean"]
        print(f"iteration {iteration:2}  return {score:.2f}  {'#' * round(40 * score)}")
        if score >= GOAL:
            break
    algo.stop()
    ray.shutdown()
    return score


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(LEGACY, Path(scratch, "project"))
        migrate(project, "models/scout.py", "--diff")
        if status := migrate(project, "./models", "--verify"):
            return status
        print("\nTraining the ported Scout with PPO. Without memory it would stay near 0.4.")
        if train(project) < GOAL:
            print(f"It did not reach {GOAL}.")
            return 1
    print("Ported, verified and trained.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
