"""Finds the modules, filters and settings in each kind of checkpoint."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES

from rlmodule_rnn import _ray
from rlmodule_rnn._util.spaces import leaves_by_path
from rlmodule_rnn._util.statistics import Moments, statistics_name
from rlmodule_rnn.agent import saved
from rlmodule_rnn.agent.own_connectors import OwnConnectors
from rlmodule_rnn.agent.scaling import Scaling
from rlmodule_rnn.agent.step import EnvSettings, PolicyStep
from rlmodule_rnn.checkpoints.converted import Converted, converted_policies
from rlmodule_rnn.connectors.filters import NormalizeObservations, is_normalized
from rlmodule_rnn.connectors.pipelines import as_list
from rlmodule_rnn.modules.base import independent_copy
from rlmodule_rnn.modules.recurrent import RecurrentModule
from rlmodule_rnn.ported.filter import OldMeanStdFilter


@dataclass(frozen=True)
class Policies:
    #: The ids of all that there are.
    names: list[str]
    #: Those that were asked for, each with its step or with what kept it from loading.
    steps: dict[str, PolicyStep | Exception]
    #: The config's `policy_mapping_fn`.
    mapping: Callable[..., Any] | None = None
    connectors: OwnConnectors | None = None


@dataclass(frozen=True)
class Source:
    """An algorithm's checkpoint or a module's, before its modules are opened."""

    folders: dict[str, Path]
    #: The algorithm's, and the folder with its connectors.
    config: dict[str, Any] | None = None
    runner: Path = Path()

    @property
    def is_multi_agent(self) -> bool:
        # An upgraded config says so by its class, where all agents share `default_policy`.
        return self.config is not None and (
            getattr(self.config["class"], "is_multi_agent", None) is True
            or set(self.config["policies"]) != {DEFAULT_MODULE_ID}
        )

    @property
    def factories(self) -> list[Any]:
        return list(_ray.saved_connector_factories(self.config or {}))

    @property
    def has_own_connectors(self) -> bool:
        return any(getattr(factory, "theirs", factory) for factory in self.factories)

    @property
    def settings(self) -> EnvSettings:
        if self.config is None:
            return EnvSettings()
        # Rewards were clipped only if the config went through `configure`.
        limit = getattr(getattr(self.factories[0], "needs", None), "clip_rewards", None)
        return EnvSettings(self.config["normalize_actions"], self.config["clip_actions"], limit)

    def statistics(self, name: str, module: RLModule) -> dict[int | None, Moments]:
        """By the position of their leaf, or under None those of the flat observation."""
        connectors, is_flat = (
            self.runner / "env_to_module_connector",
            hasattr(_space_of(module), "is_filtered"),
        )
        if self.config is None:
            if is_normalized(module) or is_flat:
                raise ValueError(
                    f"This {type(module).__name__} reads filtered observations, and a module alone "
                    "does not hold the filter's statistics. Use the algorithm, or the path of its "
                    "checkpoint."
                )
            return {}
        if is_normalized(module):
            connector, leaves = NormalizeObservations(), module.inputs.scalable
        elif (connectors / OldMeanStdFilter.__name__).is_dir() or is_flat:
            connector, leaves = OldMeanStdFilter(), [None]
        else:
            return {}
        if (folder := connectors / type(connector).__name__).is_dir():
            saved.restore(connector, folder)
        names = {x: statistics_name(name if self.is_multi_agent else None, x) for x in leaves}
        if any(own not in connector.totals for own in names.values()):
            raise ValueError(
                f"The module {name!r} reads filtered observations, but the checkpoint has no "
                "statistics for it. Save it after the module has trained."
            )
        return {leaf: connector.totals[own] for leaf, own in names.items()}

    def step_of(self, name: str, module: RLModule) -> PolicyStep:
        return PolicyStep(module, _scaling(module, self.statistics(name, module)), self.settings)


def _loaded(
    names: Collection[str], wanted: Collection[str] | None, load: Callable[[str], Any]
) -> Policies:
    """Where it is not known which are wanted, one that fails does so when it is to act."""
    steps: dict[str, Any] = {}
    for name in (name for name in names if wanted is None or name in wanted):
        try:
            steps[name] = load(name)
        except (ValueError, ImportError) as error:
            if wanted is not None:
                raise
            steps[name] = error
    scripted = [name for name, step in steps.items() if step is None]
    steps = {name: step for name, step in steps.items() if step is not None}
    if steps and all(isinstance(step, Exception) for step in steps.values()):
        raise next(iter(steps.values()))
    return Policies([name for name in names if name not in scripted], steps)


def from_module(module: RLModule, wanted: Collection[str] | None) -> Policies:
    modules = (
        dict(module.items()) if isinstance(module, MultiRLModule) else {DEFAULT_MODULE_ID: module}
    )

    def load(name: str) -> PolicyStep:
        own = modules[name].unwrapped()
        is_torch = isinstance(own, torch.nn.Module)
        return Source({}).step_of(
            name, independent_copy(own).cpu() if is_torch else copy.deepcopy(own)
        )

    return _loaded(modules, wanted, load)


def from_folder(path: Path, wanted: Collection[str] | None) -> Policies:
    if folders := converted_policies(path):
        return _loaded(folders, wanted, lambda name: _converted(folders[name]))
    source, modules = source_in(path), {}

    def load(name: str) -> PolicyStep | None:
        if hasattr(module := saved.module_in(source.folders[name]), "is_scripted"):
            return None
        modules[name] = module
        return source.step_of(name, module)

    policies, many = _loaded(source.folders, wanted, load), source.is_multi_agent
    if source.config and many and len(source.folders) > 1:
        policies = replace(policies, mapping=source.config["policy_mapping_fn"])
    if not source.has_own_connectors or not modules:
        return policies
    whole = MultiRLModule(rl_module_specs={})
    for name, module in modules.items():
        whole.add_module(name, module)
    seen_as, factories = (
        whole if many else modules[DEFAULT_MODULE_ID],
        list(map(_users_part, source.factories)),
    )
    return replace(policies, connectors=_own_connectors(factories, source.runner, many, seen_as))


def source_in(path: Path) -> Source:
    if (path / saved.MODULES).is_dir():
        return _algorithm(path)
    # A module's folder lacks the filters and settings of the algorithm around it.
    for inner, only in ((path, None), (path.parent, path.name)):
        if (
            inner.parts[-3:] == saved.MODULES.parts
            and (inner.parents[2] / saved.ARGUMENTS).is_file()
        ):
            return _algorithm(inner.parents[2], only)
    if saved.is_old_stack(path):
        raise saved.old_stack_error(path)
    if not any(path.glob("module_state.*")):
        inside = sorted(child.name for child in path.glob("checkpoint_*"))
        raise ValueError(
            f"{path} is not the folder of an algorithm, module or converted checkpoint."
            + (f" Pass one of those in it, such as {inside[-1]}." if inside else "")
        )
    return Source(module_folders(path) or {DEFAULT_MODULE_ID: path})


def module_folders(path: Path) -> dict[str, Path]:
    return {file.parent.name: file.parent for file in sorted(path.glob(f"*/{saved.ARGUMENTS}"))}


def _algorithm(path: Path, only: str | None = None) -> Source:
    folders = {n: x for n, x in module_folders(path / saved.MODULES).items() if only in (None, n)}
    runner = path / "env_runner" if (path / "env_runner").is_dir() else path
    return Source(folders, saved.constructor_in(path)[1][0], runner)


def _space_of(module: RLModule) -> Any:
    return module.get_ctor_args_and_kwargs()[1]["observation_space"]


def _scaling(module: RLModule, by_leaf: Mapping[int | None, Moments]) -> Scaling:
    """Of the library's modules, only the keys that the policy reads are asked for."""
    space = _space_of(module)
    if not isinstance(module, RecurrentModule) or module.inputs.space == space:
        return Scaling(space, by_leaf)
    paths, kept = list(leaves_by_path(space)), list(leaves_by_path(module.inputs.space))
    own = {
        kept.index(paths[i]): x for i, x in by_leaf.items() if i is not None and paths[i] in kept
    }
    return Scaling(
        module.inputs.space, dict(own.items()), ignored=space.keys() - module.inputs.space.keys()
    )


def _converted(folder: Path) -> PolicyStep:
    module, rest = saved.module_in(folder), Converted.read(folder)
    scaling = Scaling(_space_of(module), {} if rest.statistics is None else {None: rest.statistics})
    limit = rest.clip_rewards if rest.clipped_in_rollouts else None
    settings = EnvSettings(rest.normalize_actions, rest.clip_actions, limit)
    return PolicyStep(module, scaling, settings)


def _users_part(factory: object) -> Any:
    factory = getattr(factory, "theirs", factory)
    if saved.is_missing(factory):
        raise saved.not_importable("connector factory", factory)
    return factory


def _own_connectors(
    factories: list[Any], runner: Path, many: bool, module: RLModule
) -> OwnConnectors:
    made, env_spaces = [], []
    for factory, name in zip(factories, ("env_to_module", "module_to_env"), strict=True):
        folder = runner / f"{name}_connector"
        obs_space, action_space = saved.constructor_in(folder)[1]
        env_spaces.append(obs_space)
        made.append(_call(factory, obs_space, action_space) if factory else [])
        for connector in made[-1]:
            if saved.is_missing(connector):
                raise saved.not_importable("connector", connector)
            connector.input_action_space = action_space
            connector.input_observation_space = obs_space
            obs_space, action_space = connector.observation_space, connector.action_space
            if (state := folder / type(connector).__name__).is_dir():
                saved.restore(connector, state)
            _ray.freeze_statistics(connector)
    return OwnConnectors(made[0], made[1], env_spaces[0], many, module)


def _call(
    factory: Callable[..., Any], obs_space: spaces.Space, action_space: spaces.Space
) -> list[ConnectorV2]:
    """Connectors come from the factory, as the arguments that RLlib saves can be incomplete."""
    env = SimpleNamespace(
        observation_space=obs_space,
        action_space=action_space,
        single_observation_space=obs_space,
        single_action_space=action_space,
    )
    spaces = dict.fromkeys((INPUT_ENV_SPACES, INPUT_ENV_SINGLE_SPACES), (obs_space, action_space))
    parameters = inspect.signature(factory).parameters.values()
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    count = sum(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    try:
        made = factory(*(env, spaces, None)[: None if takes_any else count])
    except AttributeError as error:
        raise ValueError(
            f"The config's connector factory failed ({error}). Without an env runner it gets the "
            "env's spaces and nothing else of the env, so build the connectors from those."
        ) from error
    return as_list(made)
