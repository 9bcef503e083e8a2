"""Takes a copy of legacy_project/ through the docs' steps: port, verify, convert, act, train."""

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
from typing import Any

LEGACY = Path(__file__).parent / "legacy_project"
GOAL = 0.9
COMMANDS = (
    "models/scout.py --diff",
    ". --verify",
    "checkpoint checkpoint converted --module models.scout:Scout",
)


def migrate(project: Path, arguments: str) -> int:
    print(f"\n$ migrate {arguments}", flush=True)
    command = [sys.executable, "-m", "migrate", *arguments.split()]
    return subprocess.run(command, cwd=project).returncode


def play(checkpoint: Path, env: Any, episodes: int = 100) -> float:
    from rlmodule_rnn import Agent

    agent, total = Agent.from_checkpoint(checkpoint), 0.0
    for seed in range(episodes):
        agent.reset()
        obs, done = env.reset(seed=seed)[0], False
        while not done:
            obs, reward, done, *_ = env.step(agent.act(obs))
            total += reward
    return total / episodes


def train(checkpoint: Path, config: Any) -> float:
    import ray

    from rlmodule_rnn import resume

    ray.init(num_cpus=1, include_dashboard=False, logging_level=logging.ERROR)
    algo = resume(config, checkpoint)
    for _ in range(30):
        score = algo.train()["env_runners"]["episode_return_mean"]
        print(f"iteration {algo.iteration:2}  return {score:.2f}  {'#' * round(40 * score)}")
        if score >= GOAL:
            break
    algo.stop()
    ray.shutdown()
    return score


def main() -> int:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        project = shutil.copytree(LEGACY, Path(scratch, "project"))
        for arguments in COMMANDS:
            if status := migrate(project, arguments):
                return status
        sys.path.insert(0, str(project))
        script, converted = importlib.import_module("train"), project / "converted"
        greedy = play(converted, script.Echo())
        print(
            f"\nThe weights that Ray 2.9.3 trained score {greedy:.3f} greedily. Guessing gets 0.33."
        )
        print("\nTraining on from them, with the migrated train.py's config. Actions are sampled.")
        if min(greedy, train(converted, script.config)) < GOAL:
            print(f"It did not reach {GOAL}.")
            return 1
    print("Ported, verified, converted and trained.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
