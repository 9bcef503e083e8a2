"""Adds and removes the policies of a running algorithm."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from typing import Any

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec
from ray.rllib.env.env_runner import EnvRunner

from rlmodule_rnn._old_stack.switches import with_switches_of
from rlmodule_rnn._ray import running
from rlmodule_rnn.agent.resuming import on_learners, on_runners, runner_groups
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.ported.filter import filtered_space
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.upgrade import models
from rlmodule_rnn.upgrade.envs.spaces import KINDS, in_gymnasium, unfiltered
from rlmodule_rnn.upgrade.handles.acting import spaces_of
from rlmodule_rnn.upgrade.own_policies import note_policy
from rlmodule_rnn.upgrade.scripted import ScriptedModule, ToTrain, is_scripted, scripted_spec
from rlmodule_rnn.upgrade.settings import translated


def spec_for(
    algorithm: Algorithm,
    name: str,
    cls: Any,
    spaces: tuple[Any, Any],
    config: AlgorithmConfig | Mapping[str, Any],
) -> tuple[RLModuleSpec, dict[str, Any]]:
    """What `add_policy`'s arguments describe, and the settings that the module has of its own."""
    modules, own = algorithm.env_runner.worker.modules, copy.copy(algorithm.config)
    given = config.to_dict() if isinstance(config, AlgorithmConfig) else dict(config or {})
    settings = translated(given, record_of(own).name, own)
    model = dict(
        getattr(config, "_old_model", None) or models.take_model(settings, type(own)().model)
    )
    if is_scripted(cls):
        spec = scripted_spec(cls, given, own)
    else:
        _note_policy(algorithm, name, cls, given)
        spec = models.spec_of(models.shared_model(own) | model)
        spec.model_config = with_switches_of(
            vars(own), own.model_config | (spec.model_config or {})
        )
    for kind, space, *others in zip(KINDS, spaces, *map(spaces_of, modules.values()), strict=True):
        if space is None and any(other != others[0] for other in others):
            raise ValueError(f"The policies differ in their {kind}, so pass one for {name!r}.")
        space = others[0] if space is None else getattr(space, "original_space", space)
        setattr(spec, kind, in_gymnasium(space))
    has_ports = any(isinstance(module, PortedModule) for module in modules.values())
    if own.observation_filter != "NoFilter" and has_ports:
        spec.observation_space = filtered_space(spec.observation_space)
    return spec, models.own_settings(own, settings)


def _note_policy(algorithm: Algorithm, name: str, cls: Any, settings: Mapping[str, Any]) -> None:
    def note(owner: Any) -> None:
        with running.unfrozen(owner.config) as config:
            note_policy(config, name, cls, settings)

    note(algorithm)
    on_learners(algorithm, note)
    on_runners(algorithm, note)


def add_module(
    algorithm: Algorithm, name: str, spec: RLModuleSpec, settings: Mapping[str, Any] | None = None
) -> None:
    if name in algorithm.config.policies:
        raise KeyError(f"There is a policy {name!r} already.")
    with running.unfrozen(algorithm.config) as config:  # RLlib is about to replace its spec.
        setattr(config, models.SHARED_MODEL, models.shared_model(config))
    spaces = unfiltered(spec.observation_space), spec.action_space
    if spec.module_class is ScriptedModule:
        running.add_module_that_does_not_learn(algorithm, name, spec)
    else:
        algorithm.add_module(name, spec, config_overrides=settings or None)
    weights = algorithm.learner_group.get_weights([name])[name]

    def announce(runner: EnvRunner) -> None:
        runner.worker.policy_spaces[name] = spaces
        runner.worker.old_policies.pop(name, None)
        runner.worker.load_here(name, weights, None)
        runner.policy_created(name)

    on_runners(algorithm, announce)
    algorithm.env_runner.worker.learners.policy_added(name)
    set_roles(algorithm, None, algorithm.config.policies_to_train)


def remove_module(algorithm: Algorithm, name: str) -> None:
    algorithm.remove_module(name)
    on_runners(algorithm, lambda runner: runner.worker.policy_spaces.pop(name, None) and 0)
    set_roles(algorithm, None, None)


def set_roles(
    algorithm: Algorithm, mapping: Callable[..., str] | None, to_train: ToTrain | None
) -> None:
    """Which policy acts for an agent, and which ones learn. None leaves each as it is."""
    with running.unfrozen(algorithm.config) as config:
        if mapping is not None:
            config.multi_agent(policy_mapping_fn=mapping)
        to_train = config.policies_to_train if to_train is None else to_train
        config.policies_to_train = to_train = models.without_scripted(config, to_train)

    def announce(runner: EnvRunner) -> None:
        runner.worker.set_policy_mapping_fn(mapping)
        runner.worker.set_is_policy_to_train(to_train)

    for group in runner_groups(algorithm):
        group.foreach_env_runner(announce)
        running.update_future_runners(group, algorithm.config)
