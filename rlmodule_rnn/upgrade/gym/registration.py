"""`gym.make`, for envs of either interface in gymnasium's registry."""

from __future__ import annotations

from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from rlmodule_rnn.upgrade.envs.interface import has_new_reset
from rlmodule_rnn.upgrade.gym.core import Wrapper
from rlmodule_rnn.upgrade.gym.wrappers import TimeLimit


def _creator(env_id: str) -> Any:
    entry = getattr(gymnasium.registry.get(env_id), "entry_point", None)
    return load_env_creator(entry) if isinstance(entry, str) else entry


def is_old_style(env_id: str) -> bool:
    """Whether the registered class has the old interface, on which `gymnasium.make` fails."""
    creator = _creator(env_id)
    return isinstance(creator, type) and not has_new_reset(creator.reset)  # type: ignore[attr-defined]


def make(id: str, **kwargs: Any) -> Any:
    module, _, name = id.rpartition(":")
    if module:
        __import__(module)
    creator = _creator(name)
    if creator is None or (isinstance(creator, type) and not is_old_style(name)):
        return Wrapper(gymnasium.make(name, **kwargs))
    spec = gymnasium.spec(name)
    limit = kwargs.pop("max_episode_steps", spec.max_episode_steps)
    env = creator(**spec.kwargs | kwargs)
    env.unwrapped.spec = spec
    if limit:
        return TimeLimit(env, limit)
    return Wrapper(env) if has_new_reset(env.reset) else env
