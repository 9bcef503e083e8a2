"""The first job: builds the new run, keeps its episodes, and trains, saves, loads and plays it."""

from __future__ import annotations

import contextlib
import json
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import tree
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module.rl_module import RLModule

from migrate.sandbox import real_run
from migrate.sandbox.acting import greedy_or_sampled
from migrate.sandbox.child import serialization
from migrate.sandbox.child.errors import CannotCheck
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.launch import crash, run_until_built
from migrate.sandbox.child.loader import Loader, file_of
from migrate.sandbox.child.played_env import PlayedEnv
from migrate.sandbox.child.serialization import tag
from migrate.sandbox.child.tensors import seed_everything
from migrate.verify.script.describing import mapping_of, plain
from rlmodule_rnn import Agent
from rlmodule_rnn.algorithms import UPGRADED, record_of
from rlmodule_rnn.ported import BuiltInModel, PortedModule
from rlmodule_rnn.upgrade.versions import is_before

#: In seconds. APPO and IMPALA do not wait for their learner, so iterations say nothing.
_PATIENCE = 60


def run(job: Job, loader: Loader, episodes: str) -> dict[str, Any]:
    return run_until_built(job, partial(_try_out, job, episodes))


def _try_out(
    job: Job, file: str, algorithm: Algorithm, given: object, env: object, build: Callable
) -> dict[str, Any]:
    config = real_run.config_of(algorithm, given, env)
    found: dict[str, Any] = {"is_reached": True, "algorithm": _name_of(config)}
    failure: dict[str, Any] = {}

    def begin(stage: str) -> None:
        found["stage"] = stage
        job.publish(found | failure)

    def attempt(algorithm: Algorithm, steps: int | None) -> None:
        begin("playing episodes")
        played, agents = real_run.play(algorithm, steps) if config.is_online else ({}, [])
        serialization.save(file, {"policies": played})
        found["agents"] = tag(agents)
        found["policies"] = {x: _described(job, config, x, algorithm.get_module(x)) for x in played}
        found["mapping"] = mapping_of(config.policy_mapping_fn, agents)
        begin("training")
        found["steps"] = _train(algorithm)
        begin("saving")
        algorithm.save_to_path(folder := tempfile.mkdtemp())
        begin("loading")
        algorithm.restore_from_path(folder)
        begin("playing the loaded checkpoint")
        found["unplayed"] = list(_play_loaded(algorithm, folder, played))

    try:
        begin("building the algorithm")
        build(real_run.shrunken(config))
        attempt(algorithm, real_run.STEPS)
        return found
    except Exception as error:
        failure = crash(job, error) | {"stage": found["stage"]}
    if failure["frames"]:  # A callback may count on whole batches, or on env runners.
        with contextlib.suppress(Exception):
            attempt(type(algorithm)(config=real_run.at_full_size(config)), None)
            return found
    return found | failure


def _name_of(config: AlgorithmConfig) -> str:
    ours = (
        cls for cls in type(config).__mro__ if cls.__module__.startswith("rlmodule_rnn.upgrade.")
    )
    rebuilt = [cls.__name__.removesuffix("Config") for cls in ours]
    return next(filter(UPGRADED.get, rebuilt), record_of(config).name)


def _described(job: Job, config: AlgorithmConfig, name: str, module: RLModule) -> dict[str, Any]:
    cls, own = type(module), config.get_config_for_module(name)
    properties = ("total_train_batch_size", "train_batch_size_per_learner", "framework_str")
    values = vars(own) | {key: getattr(own, key) for key in properties}
    values["rollout_fragment_length"] = own.get_rollout_fragment_length()
    to_train = config.policies_to_train
    model_config = module.get_ctor_args_and_kwargs()[1].get("model_config")
    return {
        "name": cls.__qualname__.replace("<locals>.", ""),
        "class": [_file_of(job, cls), cls.__module__, cls.__qualname__],
        "is_port": isinstance(module, PortedModule),
        "is_built_in": isinstance(module, BuiltInModel),
        "has_connectors": not is_before(config, 2, 3),
        "is_scripted": hasattr(module, "is_scripted"),
        "is_trained": to_train is None or callable(to_train) or name in to_train,
        "model_config": _carried(model_config) if isinstance(model_config, dict) else {},
        "values": plain(values),
    }


def _file_of(job: Job, cls: type) -> str:
    return os.path.relpath(file_of(cls), job.copy) if file_of(cls) in job.sources else ""


def _carried(value: Any) -> Any:
    """With a name in place of each object that cannot go to another process."""
    tagged = tag(value)
    return json.loads(json.dumps(tagged, default=plain))


def _train(algorithm: Algorithm) -> int:
    end = time.monotonic() + _PATIENCE
    while time.monotonic() < end:
        result = algorithm.train()
        losses = {name: own.get("total_loss") for name, own in result.get("learners", {}).items()}
        losses = {name: loss for name, loss in losses.items() if loss is not None}
        for name, loss in losses.items():
            if np.isinf(loss) or (np.isnan(loss) and _has_nan_weights(algorithm, name)):
                raise CannotCheck(f"the loss of {name!r} is {loss}")
        if losses or algorithm.config.policies_to_train in ([], set(), ()):
            return int(result.get("num_env_steps_sampled_lifetime", 0))
    raise CannotCheck(f"no policy was updated in {_PATIENCE} seconds")


def _has_nan_weights(algorithm: Algorithm, name: str) -> bool:
    weights = algorithm.learner_group.get_weights([name])
    return any(np.isnan(x).any() for x in tree.flatten(weights))


def _play_loaded(algorithm: Algorithm, folder: str, played: dict[str, Any]) -> Iterator[str]:
    """Yields the policies that it cannot play."""
    for name, own in played.items():
        if not own["episodes"] or hasattr(algorithm.get_module(name), "is_scripted"):
            yield name
            continue
        agents = Agent(algorithm, policy=name), Agent.from_checkpoint(folder, policy=name)
        env = PlayedEnv(own)
        obs, _ = env.reset()
        for step in range(min(env.lengths[0], 20)):
            actions = []
            for agent in agents:
                seed_everything(step)
                actions.append(tree.flatten(greedy_or_sampled(agent, obs)))
            if not all(map(np.allclose, *actions)):
                raise CannotCheck(f"{name!r} takes another action at step {step} once it is loaded")
            obs, *_ = env.step(None)
