"""Resets and steps an env in gym's old interface or in gymnasium's, whichever it has."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import gymnasium

from rlmodule_rnn._ray.many_agents import has_many_agents
from rlmodule_rnn._util.mixing import mixed

ByAgent = dict[Hashable, Any]

ALL = "__all__"


def has_new_reset(reset: Callable[..., Any]) -> bool:
    """Gym's last releases took `seed` too, but still had `return_info`."""
    names = inspect.signature(reset).parameters
    return "seed" in names and "return_info" not in names


def seed_env(env: gymnasium.Env, seed: int | None) -> None:
    """A wrapper's `reset(**kwargs)` does not say which interface it passes on."""
    if not has_new_reset(env.reset) and callable(own := getattr(env, "seed", None)):
        own(seed)
    elif has_new_reset(env.reset) or has_new_reset(getattr(env, "unwrapped", env).reset):
        env.reset(seed=seed)


def split_reset(env: gymnasium.Env, returned: object) -> tuple[Any, Any]:
    """The observation and the info in what `env.reset()` returned."""
    if not (isinstance(returned, tuple) and len(returned) == 2 and isinstance(returned[1], dict)):
        return returned, {}
    parts = None if has_many_agents(env) else getattr(env.observation_space, "spaces", None)
    if isinstance(parts, (list, tuple)) and len(parts) == 2:
        # The observation itself may be a pair that ends in a dict.
        keys = getattr(parts[1], "spaces", None)
        if isinstance(keys, Mapping) and keys.keys() == returned[1].keys():
            return returned, {}
    return returned


def as_five(returned: tuple[Any, ...]) -> tuple[Any, Any, Any, Any, Any]:
    """The old stack took each `done` for a termination, that of a time limit too."""
    if len(returned) == 5:
        return returned
    if len(returned) != 4:
        raise ValueError(f"An env's `step` must return four or five values, not {len(returned)}.")
    obs, reward, done, info = returned
    return obs, reward, done, {ALL: False} if isinstance(done, Mapping) else False, info


def as_four(returned: tuple[Any, ...]) -> tuple[Any, Any, Any, Any]:
    if len(returned) == 4:
        return returned
    obs, reward, terminated, truncated, info = returned
    if isinstance(terminated, Mapping):
        done = {k: bool(terminated.get(k) or truncated.get(k)) for k in {**terminated, **truncated}}
        return obs, reward, done, info
    if truncated:
        info = {**info, "TimeLimit.truncated": not terminated}
    return obs, reward, bool(terminated or truncated), info


class Forwarding:
    """Before gymnasium 1.0, a wrapper had the attributes of the env in it."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "env":
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")
        return getattr(self.env, name)


def forwarding(env: gymnasium.Env) -> Any:
    """Gives that to each of gymnasium's wrappers in `env`, and returns it."""
    layer = env
    while isinstance(layer, gymnasium.Wrapper):
        if not hasattr(type(layer), "__getattr__"):
            layer.__class__ = mixed(Forwarding, type(layer), behind=True)
        layer = layer.env
    return env
