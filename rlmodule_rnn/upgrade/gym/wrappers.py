"""gymnasium's wrappers, for envs with gym's old interface."""

from __future__ import annotations

from functools import cache
from typing import Any

import gymnasium

from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.upgrade.envs.interface import Forwarding, as_five, seed_env, split_reset
from rlmodule_rnn.upgrade.gym.core import Wrapper


class TimeLimit(Wrapper):
    def __init__(self, env: gymnasium.Env, max_episode_steps: int | None = None) -> None:
        super().__init__(env)
        self._max_episode_steps = max_episode_steps or self.env.spec.max_episode_steps
        self._elapsed_steps = 0

    def reset(self, **kwargs: Any) -> Any:
        self._elapsed_steps = 0
        return super().reset(**kwargs)

    def step(self, action: Nest) -> Any:
        obs, reward, done, info = super().step(action)
        self._elapsed_steps += 1
        if self._elapsed_steps < self._max_episode_steps:
            return obs, reward, done, info
        return obs, reward, True, {**info, "TimeLimit.truncated": not done}


class _InNewInterface(Wrapper):
    def reset(self, *, seed: int | None = None, options: object = None) -> Any:  # type: ignore[override]
        if seed is not None:
            seed_env(self.env, seed)
        return split_reset(self.env, self.env.reset())

    def step(self, action: Nest) -> Any:
        return as_five(self.env.step(action))


@cache
def around_old_env(wrapper: type) -> type:
    """A wrapper that was written for the new interface, with the old one on both sides."""

    def construct(self: Any, env: gymnasium.Env, *args: object, **kwargs: object) -> None:
        Wrapper.__init__(self, mixed(Forwarding, wrapper)(_InNewInterface(env), *args, **kwargs))

    return type(wrapper.__name__, (Wrapper,), {"__init__": construct, "__module__": __name__})


def __getattr__(name: str) -> Any:
    found = getattr(gymnasium.wrappers, name)
    return around_old_env(found) if isinstance(found, type) else found
