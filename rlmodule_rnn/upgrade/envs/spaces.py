"""Finds each policy's spaces as the old stack did, and fits observations to them."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from gymnasium import Env, spaces
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec

from rlmodule_rnn import _ray
from rlmodule_rnn._ray.many_agents import has_many_agents
from rlmodule_rnn.upgrade.versions import is_before

KINDS = ("observation_space", "action_space")
#: The attribute of a built config that holds the spaces which each policy was given, or Nones.
DECLARED = "declared_policy_spaces"


def in_gymnasium(space: Any) -> Any:
    """One of gym's own spaces, as a library's env may still have, as gymnasium's."""
    name = next((c.__name__ for c in type(space).__mro__ if c.__module__.startswith("gym.")), None)
    if name == "Box":
        return spaces.Box(space.low, space.high, space.shape, space.dtype)
    if name in ("Discrete", "MultiBinary", "MultiDiscrete"):
        return getattr(spaces, name)(space.nvec if name == "MultiDiscrete" else space.n)
    if name == "Dict":
        return spaces.Dict([(key, in_gymnasium(part)) for key, part in space.spaces.items()])
    return spaces.Tuple(map(in_gymnasium, space.spaces)) if name == "Tuple" else space


def unfiltered(space: Any) -> Any:
    """The env's space behind that of a module."""
    if hasattr(space, "is_filtered"):
        return getattr(space, "original_space", None) or spaces.Box(
            space.low, space.high, dtype=space.dtype
        )
    return space


def _agents_of(env: Env) -> set[Any]:
    found: set[Any] = set()
    for name in ("_agent_ids", "possible_agents", "agents"):
        listed = getattr(env, name, None)
        if isinstance(listed, (list, tuple, set)):
            found.update(agent for agent in listed if isinstance(agent, Hashable))
    return found


def _by_agent(env: Env, space: Any) -> Mapping[Any, Any] | None:
    """The parts of `space`, if it maps agents to theirs."""
    if not has_many_agents(env) or not isinstance(space, (dict, spaces.Dict)):
        return None
    is_marked = getattr(env, "_obs_space_in_preferred_format", False) or getattr(
        env, "_spaces_in_preferred_format", False
    )
    is_by_agent = isinstance(space, dict) or is_marked or _agents_of(env) & set(space.keys())
    return {agent: in_gymnasium(own) for agent, own in space.items()} if is_by_agent else None


def _are_equal(by_agent: Mapping[Any, Any]) -> bool:
    first, *others = by_agent.values()
    return all(other == first for other in others)


def _of_env(env: Env, kind: str) -> Any:
    """One space for all agents, a dict by agent, or None."""
    space = in_gymnasium(getattr(env, kind, None))
    if not has_many_agents(env):
        return space
    listed = getattr(env, f"{kind}s", None)
    listed = _by_agent(env, dict(listed)) if isinstance(listed, Mapping) and listed else None
    if listed and (space is None or not _are_equal(listed)):
        return listed
    if space is None and _agents_of(env):
        asked = {agent: getattr(env, f"get_{kind}")(agent) for agent in _agents_of(env)}
        return None if any(own is None for own in asked.values()) else asked
    return _by_agent(env, space) or space


def declared_spaces(config: AlgorithmConfig) -> dict[str, tuple[Any, Any]]:
    """A policy that was added later has them in its module's spec."""
    given, spec = getattr(config, DECLARED, {}), _ray.explicit_spec(config)
    specs = spec.rl_module_specs if isinstance(spec, MultiRLModuleSpec) else {}
    return {
        name: given.get(name) or tuple(getattr(specs.get(name), kind, None) for kind in KINDS)
        for name in config.policies
    }


def policy_spaces(
    config: AlgorithmConfig, env: Env, policy_for: Callable[[Any], str]
) -> dict[str, tuple[Any, Any]]:
    """From the policy's own spec, or else the config, or else the env."""

    def space_of(name: str, kind: str, declared: spaces.Space | None) -> Any:
        given = in_gymnasium(declared if declared is not None else getattr(config, kind))
        space = _of_env(env, kind) if given is None else _by_agent(env, given) or given
        if space is None:
            raise ValueError(
                f"The policy {name!r} has no {kind}, and neither has the env. Set it in the env's "
                "constructor, or in the policy's `PolicySpec`."
            )
        if not isinstance(space, dict):
            return space
        if given is not None:
            _object_to_all_agents(config, name, kind, space)
        own = (
            space
            if _are_equal(space)
            else {a: s for a, s in space.items() if policy_for(a) == name}
        )
        if not own or not _are_equal(own):
            raise ValueError(
                f"The agents' {kind}s differ, and the mapping does not give {name!r} agents with "
                f"just one of them. Set `{kind}` in that policy's `PolicySpec`."
            )
        return next(iter(own.values()))

    return {
        name: (space_of(name, KINDS[0], unfiltered(obs)), space_of(name, KINDS[1], action))
        for name, (obs, action) in declared_spaces(config).items()
    }


def _object_to_all_agents(
    config: AlgorithmConfig, name: str, kind: str, by_agent: Mapping[Any, Any]
) -> None:
    message = (
        f"The policy {name!r} was given the Dict of all agents' spaces as its {kind}. Index it by "
        f"agent, as in `env.{kind}[{next(iter(by_agent))!r}]`."
    )
    # Until then, RLlib's wrappers had one agent's space there.
    if is_before(config, 2, 7) is False:
        raise ValueError(message)
    warnings.warn(f"{message} Until then, it gets the space of its own agents.", stacklevel=2)


def fitted(space: spaces.Space, value: Any, place: str = "The observation") -> Any:
    """`value` in the types of its space. The old stack also took lists, numbers and doubles."""
    if isinstance(space, spaces.Dict):
        try:
            return {
                key: fitted(part, value[key], f"{place}[{key!r}]") for key, part in space.items()
            }
        except (KeyError, IndexError, TypeError) as error:
            raise ValueError(f"{place} is not a dict with the keys {list(space)}.") from error
    if isinstance(space, spaces.Tuple):
        return tuple(fitted(part, value[i], f"{place}[{i}]") for i, part in enumerate(space))
    if space.shape is None:
        return value
    given = np.asarray(value)
    if given.shape != space.shape:
        if given.squeeze().shape != tuple(size for size in space.shape if size != 1):
            raise ValueError(f"{place} has the shape {given.shape}, but its space is {space}.")
        given = given.reshape(space.shape)
    array = given.astype(space.dtype)
    if array.dtype != given.dtype and array.dtype.kind != "f" and (array != given).any():
        raise ValueError(
            f"{place} holds {given[array != given].flat[0]}, which its space {space} cannot. The "
            "old stack passed it on as it was: give the Box `dtype=np.float32`."
        )
    return array if array.ndim or isinstance(space, spaces.Box) else array[()]
