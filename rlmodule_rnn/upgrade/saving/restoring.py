"""Loads a checkpoint of either stack into a built algorithm, and builds one for a checkpoint."""

from __future__ import annotations

import pickle
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core.rl_module import RLModuleSpec

from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn.agent import resuming, saved
from rlmodule_rnn.agent.loading import module_folders
from rlmodule_rnn.checkpoints.converted import Converted, converted_policies
from rlmodule_rnn.checkpoints.files import CheckpointError
from rlmodule_rnn.checkpoints.policies import read_checkpoint
from rlmodule_rnn.upgrade import league
from rlmodule_rnn.upgrade.handles.module_policy import state_for
from rlmodule_rnn.upgrade.saving import old_configs
from rlmodule_rnn.upgrade.saving.paths import is_new
from rlmodule_rnn.upgrade.saving.policies import POLICIES, old_spec
from rlmodule_rnn.upgrade.scripted import ScriptedModule
from rlmodule_rnn.upgrade.versions import WRITTEN_FOR


def _add_league(
    algorithm: Algorithm, specs: Mapping[str, RLModuleSpec], settings: Mapping[str, Any]
) -> None:
    """Policies that were added while it trained come back, with the mapping that used them."""
    for name, spec in specs.items():
        league.add_module(algorithm, name, spec)
    league.set_roles(
        algorithm, settings.get("policy_mapping_fn"), settings.get("policies_to_train")
    )


def add_saved_modules(algorithm: Algorithm, path: Path) -> None:
    """RLlib would restore only the modules that the algorithm has."""
    specs = {}
    for name, folder in module_folders(path / saved.MODULES).items():
        if name not in algorithm.config.policies:
            cls, _, given = saved.constructor_in(folder)
            spaces = given["observation_space"], given["action_space"]
            specs[name] = RLModuleSpec(cls, *spaces, model_config=given["model_config"])
    if specs:
        _add_league(algorithm, specs, saved.constructor_in(path)[1][0])


def restore_old(algorithm: Algorithm, path: Path, only: Collection[str] | None = None) -> None:
    """`path` is an old checkpoint, or what `migrate checkpoint` made of one. It is only read."""
    modules = algorithm.env_runner.worker.modules
    if folders := converted_policies(path):
        weights = {name: saved.module_in(folder).get_state() for name, folder in folders.items()}
        rests = {name: Converted.read(folder) for name, folder in folders.items()}
    else:
        policies = read_checkpoint(path, only=only or (), with_models=False).policies
        added = [name for name in policies if name not in modules]
        if added and algorithm.config.is_multi_agent and (path / POLICIES).is_dir():
            specs = {name: old_spec(path / POLICIES / name, policies[name])[0] for name in added}
            _add_league(algorithm, specs, _roles(old_configs.load_state(path, "algorithm_state")))
            modules = algorithm.env_runner.worker.modules
        _check_names(path, policies, modules)
        weights = {name: policy.weights for name, policy in policies.items()}
        rests = {name: policy.rest_for(modules[name]) for name, policy in policies.items()}
        for problem in {text for policy in policies.values() for text in policy.problems}:
            warnings.warn(problem, stacklevel=2)
    _check_names(path, weights, modules)
    for name, rest in rests.items():
        _check_settings(path, rest, algorithm.config)
        modules[name].set_state(state_for(modules[name], weights[name]))  # Its errors are clearest.
    resuming.load(algorithm, weights, rests)


def _check_names(path: Path, found: Mapping[str, Any], modules: Mapping[str, Any]) -> None:
    if unknown := [name for name in found if name not in modules]:
        raise CheckpointError(
            f"{path} has the policy {unknown[0]!r}, but the config has only {list(modules)}. Add "
            "it to the config's `policies`."
        )
    learning = (name for name, one in modules.items() if not isinstance(one, ScriptedModule))
    if fresh := [name for name in learning if name not in found]:
        warnings.warn(f"The checkpoint lacks the policies {fresh}: they start anew.", stacklevel=3)


def _check_settings(path: Path, rest: Converted, config: AlgorithmConfig) -> None:
    was_filtered = rest.statistics is not None
    if was_filtered != (old_setting(config, "observation_filter") != "NoFilter"):
        raise CheckpointError(
            f"The weights in {path} would misread their observations. Set `observation_filter` to "
            f"{'MeanStdFilter' if was_filtered else 'NoFilter'!r}, as it was in training."
        )
    if rest.normalize_actions != config.normalize_actions:
        warnings.warn(
            f"The weights in {path} were trained with `normalize_actions={rest.normalize_actions}`"
            ". For Box actions, set that in the config too.",
            stacklevel=3,
        )


def _roles(state: Mapping[str, Any]) -> dict[str, Any]:
    worker = state.get("worker") or {}
    return {
        "policy_mapping_fn": worker.get("policy_mapping_fn"),
        "policies_to_train": worker.get("is_policy_to_train"),
    }


def class_and_config(path: Path, called_on: type[Algorithm]) -> tuple[Any, Any]:
    """What the checkpoint's algorithm was built from."""
    if is_new(path):
        stored = pickle.loads((path / saved.ARGUMENTS).read_bytes())
        config = AlgorithmConfig.from_state(stored["ctor_args_and_kwargs"][0][0])
        vars(config).setdefault(WRITTEN_FOR, "")
        return called_on.for_class(stored["class"]), config
    if converted_policies(path):
        raise CheckpointError(
            f"{path} holds policies and no config. Build the algorithm, and call `restore`."
        )
    state = old_configs.load_state(path, "algorithm_state")
    cls = state["algorithm_class"]
    name = cls.name.rpartition(".")[2] if saved.is_missing(cls) else getattr(cls, "lost_name", None)
    cls = called_on.for_class(name or cls)
    settings = old_configs.settings_in(state["config"], cls.get_default_config())
    roles = {key: role for key, role in _roles(state).items() if role is not None}
    if len(state["worker"].get("policy_ids", ())) > len(settings.get("policies") or [None]):
        settings |= roles
    return cls, cls.upgraded(settings, old_configs.ray_version(path))
