"""The job that examines each module of the run that a script starts."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any

from ray.rllib.algorithms import Algorithm
from ray.rllib.core.rl_module.rl_module import RLModuleSpec

from migrate.doctor.checks import examine
from migrate.doctor.harness import LENGTHS
from migrate.doctor.lengths import check_lengths
from migrate.doctor.module_harness import ModuleHarness
from migrate.sandbox import real_run
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.launch import run_until_built
from migrate.sandbox.child.loader import Loader, file_of
from migrate.sandbox.child.played_env import PlayedEnv
from migrate.sandbox.child.spaces import describe_space
from migrate.sandbox.child.tensors import seed_everything
from rlmodule_rnn._ray.remnants import old_setting


def run(job: Job, loader: Loader) -> dict[str, Any]:
    return run_until_built(job, partial(_examine_all, job, loader))


def _longest(played: dict[str, Any], most: int) -> int:
    return played.get("longest", 0)


def _examine_all(
    job: Job, loader: Loader, algorithm: Algorithm, given: object, env: object, build: Callable
) -> dict[str, Any]:
    config = real_run.config_of(algorithm, given, env)
    build(real_run.shrunken(config))
    played, _ = real_run.play(algorithm)
    results = []
    for name, spec in real_run.specs_of(config, played).items():
        cls, own = spec.module_class, played[name]
        if hasattr(cls, "is_scripted"):
            continue
        result: dict[str, Any] = {
            "policy": name,
            "path": file_of(cls),
            "qualname": cls.__qualname__,
        }
        result["model_config"] = dict.fromkeys(spec.model_config)
        episodes = PlayedEnv(own, then_random=not own["episodes"], ends=max(LENGTHS))
        spaces = map(describe_space, (episodes.observation_space, episodes.action_space))
        try:
            seed_everything(0)
            blank = RLModuleSpec(
                cls, model_config=spec.model_config, catalog_class=spec.catalog_class
            )
            harness = ModuleHarness(blank, episodes, old_setting(config, "observation_filter"))
            found = examine(harness) + check_lengths(harness, partial(_longest, own))
            result["findings"] = [{**asdict(f), "path": str(f.path)} for f in found]
            kind = "real" if own["episodes"] else "made-up"
            result["notes"] = [
                f"spaces of the run: {' -> '.join(spaces)}; {len(harness.steps)} {kind} steps"
            ]
        except Exception as error:
            result["error"] = loader.explain(error)
        results.append(result)
    return {"modules": results}
