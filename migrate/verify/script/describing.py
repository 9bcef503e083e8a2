"""A config's values as plain data, by which those of two processes can be compared."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from migrate.sandbox.child.envs import gym
from migrate.sandbox.child.serialization import untag
from migrate.sandbox.child.spaces import describe_space
from migrate.sandbox.child.tensors import seed_everything

_DRAWS = 200


def plain(value: Any, depth: int = 6) -> Any:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.tolist()
    if value is None or isinstance(value, (bool, int, float)):
        return value
    if isinstance(value, str):  # Each side runs in a folder of its own.
        return re.sub(r"[^\s=]*/mig\w+/(work/[^/]+|home)", ".", value)
    if hasattr(value, "sample") and hasattr(value, "contains"):
        return describe_space(value)
    if isinstance(value, Mapping) and depth:
        return {str(key): plain(item, depth - 1) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)) and depth:
        items = sorted(value, key=str) if isinstance(value, (set, frozenset)) else value
        return [plain(item, depth - 1) for item in items]
    return f"<{getattr(value, '__name__', type(value).__name__)}>"


def mapping_of(function: Callable[..., str] | None, agents: Sequence[Hashable]) -> dict[str, Any]:
    """The policies that each agent can get. An agent is left out if the function needs more."""
    found = {}
    for agent in agents if function else ():
        seed_everything(0)
        with contextlib.suppress(Exception):
            found[str(agent)] = sorted({str(_mapped(function, agent, n)) for n in range(_DRAWS)})
    return found


def _mapped(function: Any, agent: Hashable, number: int) -> object:
    episode = SimpleNamespace(episode_id=number, id_=str(number), user_data={}, custom_data={})
    for arguments in ((episode, None), (episode,)):
        with contextlib.suppress(TypeError):
            return function(agent, *arguments)
    return function(agent)


def agents_around(name: str, run: Mapping[str, Any]) -> tuple[Any, list[tuple[Any, str]]]:
    """An agent of this policy in the new run, and the other agents, each with a policy of its."""
    agents = untag(run["agents"], gym.spaces)
    policies = {agent: run["mapping"].get(str(agent), [name]) for agent in agents}
    own = next((agent for agent in agents if name in policies[agent]), [*agents, "agent0"][0])
    return own, [(agent, policies[agent][0]) for agent in agents if agent != own]
