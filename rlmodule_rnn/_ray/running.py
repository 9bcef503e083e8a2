"""The private parts of running algorithms, env runners and learners, for `upgrade`."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import ray
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.learner.learner import Learner
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.env_runner_group import EnvRunnerGroup
from ray.train._internal.checkpoint_manager import _TrainingResult

from rlmodule_rnn._ray.remnants import PolicySpec

#: What `Trainable.save` returns, and the only thing besides a path that `restore` takes.
TrainingResult = _TrainingResult


def rollout_connectors(runner: EnvRunner) -> list[Any]:
    return runner._env_to_module.connectors


def action_connectors(runner: EnvRunner) -> list[Any]:
    return runner._module_to_env.connectors


def weights_number(runner: EnvRunner) -> int:
    """How many updates the learner had made when it last sent its weights."""
    return runner._weights_seq_no


def learner_connectors(learner: Learner) -> Any:
    return learner._learner_connector


def callbacks_of(runner: EnvRunner) -> list[Any]:
    return runner._callbacks


def set_callbacks(runner: EnvRunner, objects: list[Any]) -> None:
    runner._callbacks = objects


def remote_runners(group: EnvRunnerGroup) -> list[Any]:
    """The actor handles, which the group keeps to itself."""
    return list(group._worker_manager.actors().values())


def local_learner(algorithm: Algorithm) -> Any:
    return algorithm.learner_group._learner if algorithm.learner_group.is_local else None


def is_trial(algorithm: Algorithm) -> bool:
    return algorithm._storage is not None


@contextmanager
def unfrozen(config: AlgorithmConfig) -> Iterator[Any]:
    """RLlib does the same to add a module."""
    was_frozen, config._is_frozen = config._is_frozen, False
    try:
        yield config
    finally:
        config._is_frozen = was_frozen


def update_future_runners(group: EnvRunnerGroup, config: AlgorithmConfig) -> None:
    """A runner that is added later is built from the config that the group holds."""
    with unfrozen(group._remote_config) as theirs:
        for key in ("policies", "policy_mapping_fn", "policies_to_train", "_rl_module_spec"):
            setattr(theirs, key, getattr(config, key))
    group._remote_config_obj_ref = ray.put(theirs)


def add_module_that_does_not_learn(
    algorithm: Algorithm, name: str, spec: RLModuleSpec, **options: Any
) -> None:
    """A learner builds an optimizer for any module that is added, with weights or without."""

    def on_learner(learner: Learner) -> Any:
        with mock.patch.object(learner, "configure_optimizers_for_module"):
            to_train = options.get("new_should_module_be_updated")
            return learner.add_module(
                module_id=name, module_spec=spec, new_should_module_be_updated=to_train
            )

    specs: MultiRLModuleSpec = next(iter(algorithm.learner_group.foreach_learner(on_learner))).get()
    type(algorithm).add_module(algorithm, name, spec, **options | {"add_to_learners": False})
    for config in (algorithm.config, algorithm.learner_group.config):
        with unfrozen(config):
            config.policies[name] = PolicySpec()
            config.rl_module(rl_module_spec=specs)


def replace_sac_loss(learner: Learner, module_id: str, name: str, loss: Any) -> Any:
    """SAC keeps each optimizer's loss until it computes the gradients. Returns the one it had."""
    earlier, learner._temp_losses[module_id, name] = learner._temp_losses[module_id, name], loss
    return earlier


@contextmanager
def only_optimizers_of(learner: Learner, module_id: str) -> Iterator[None]:
    """RLlib steps every optimizer that has a gradient, also one from another module's loss."""
    names = defaultdict(list, {module_id: learner._module_optimizers[module_id]})
    with mock.patch.object(learner, "_module_optimizers", names):
        yield
