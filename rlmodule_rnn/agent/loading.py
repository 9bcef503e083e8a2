"""Finds the modules, filters and settings in each kind of checkpoint."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env import INPUT_ENV_SINGLE_SPACES, INPUT_ENV_SPACES

from rlmodule_rnn import _ray
from rlmodule_rnn._util.statistics import statistics_name
from rlmodule_rnn.agent import saved
from rlmodule_rnn.agent.own_connectors import OwnConnectors
from rlmodule_rnn.agent.scaling import Scaling
from rlmodule_rnn.agent.step import EnvSettings, PolicyStep
from rlmodule_rnn.checkpoints.converted import Converted, converted_policies
from rlmodule_rnn.connectors.filters import NormalizeObservations, is_normalized
from rlmodule_rnn.connectors.pipelines import as_list
from rlmodule_rnn.modules.base import independent_copy
from rlmodule_rnn.ported.filter import OldMeanStdFilter


@dataclass(frozen=True)
class Policies:
    steps: dict[str, PolicyStep]
    #: The config's `policy_mapping_fn`.
    mapping: Callable[..., Any] | None = None
    connectors: OwnConnectors | None = None


def from_module(module: RLModule) -> Policies:
    modules = module.items() if isinstance(module, MultiRLModule) else [(DEFAULT_MODULE_ID, module)]
    return Policies({name: _bare(independent_copy(m.unwrapped()).cpu()) for name, m in modules})


def from_folder(path: Path) -> Policies:
    if folders := converted_policies(path):
        return Policies({name: _converted(folder) for name, folder in folders.items()})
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
    folders = module_folders(path) or {DEFAULT_MODULE_ID: path}
    return Policies({name: _bare(saved.module_in(folder)) for name, folder in folders.items()})


def module_folders(path: Path) -> dict[str, Path]:
    return {file.parent.name: file.parent for file in sorted(path.glob(f"*/{saved.ARGUMENTS}"))}


def _space_of(module: RLModule) -> Any:
    return module.get_ctor_args_and_kwargs()[1]["observation_space"]


def _bare(module: RLModule) -> PolicyStep:
    space = _space_of(module)
    if is_normalized(module) or hasattr(space, "is_filtered"):
        raise ValueError(
            f"This {type(module).__name__} reads filtered observations, and a module alone does "
            "not hold the filter's statistics. Make the Agent from the algorithm, or the "
            "path of its checkpoint."
        )
    return PolicyStep(module, Scaling(space, {}), EnvSettings())


def _converted(folder: Path) -> PolicyStep:
    module, rest = saved.module_in(folder), Converted.read(folder)
    scaling = Scaling(_space_of(module), {} if rest.statistics is None else {None: rest.statistics})
    limit = rest.clip_rewards if rest.clipped_in_rollouts else None
    settings = EnvSettings(rest.normalize_actions, rest.clip_actions, limit)
    return PolicyStep(module, scaling, settings)


def _algorithm(path: Path, only: str | None = None) -> Policies:
    config = saved.constructor_in(path)[1][0]
    folders = module_folders(path / saved.MODULES)
    # An upgraded config says so by its class, where all agents share `default_policy`.
    is_shared = getattr(config["class"], "is_multi_agent", None) is True
    multi_agent = is_shared or set(config["policies"]) != {DEFAULT_MODULE_ID}
    modules = {n: saved.module_in(folder) for n, folder in folders.items() if only in (None, n)}
    modules = {name: m for name, m in modules.items() if not hasattr(m, "is_scripted")}
    factories = list(_ray.saved_connector_factories(config))
    # Rewards were clipped only if the config went through `configure`.
    limit = getattr(getattr(factories[0], "needs", None), "clip_rewards", None)
    settings = EnvSettings(config["normalize_actions"], config["clip_actions"], limit)
    runner = path / "env_runner" if (path / "env_runner").is_dir() else path
    steps = {
        name: PolicyStep(module, _scaling(module, name if multi_agent else None, runner), settings)
        for name, module in modules.items()
    }
    policies = Policies(steps, config["policy_mapping_fn"] if multi_agent and not only else None)
    factories = [_users_part(f) for f in factories]
    if not any(factories):
        return policies
    whole = MultiRLModule(rl_module_specs={})
    for name, module in modules.items():
        whole.add_module(name, module)
    seen_as = whole if multi_agent else modules[DEFAULT_MODULE_ID]
    return replace(policies, connectors=_own_connectors(factories, runner, multi_agent, seen_as))


def _scaling(module: RLModule, module_id: str | None, runner: Path) -> Scaling:
    space, connectors = _space_of(module), runner / "env_to_module_connector"
    if is_normalized(module):
        connector, leaves = NormalizeObservations(), module.inputs.scalable
    elif (connectors / OldMeanStdFilter.__name__).is_dir() or hasattr(space, "is_filtered"):
        connector, leaves = OldMeanStdFilter(), [None]
    else:
        return Scaling(space, {})
    if (folder := connectors / type(connector).__name__).is_dir():
        saved.restore(connector, folder)
    names = {leaf: statistics_name(module_id, leaf) for leaf in leaves}
    if any(name not in connector.totals for name in names.values()):
        raise ValueError(
            f"The module {module_id or DEFAULT_MODULE_ID!r} reads filtered observations, but "
            "the checkpoint has no statistics for it. Save it after the module has trained."
        )
    return Scaling(space, {leaf: connector.totals[name] for leaf, name in names.items()})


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
