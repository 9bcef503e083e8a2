"""The base classes of envs and wrappers with gym's old interface."""

from __future__ import annotations

import inspect
from typing import Any

import gymnasium

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.upgrade.envs.interface import (
    Forwarding,
    as_four,
    forwarding,
    has_new_reset,
    seed_env,
    split_reset,
)


class Env(gymnasium.Env):
    reward_range = (-float("inf"), float("inf"))

    def seed(self, seed: int | None = None) -> Any:
        return None


class OldInterface:
    """Goes before an env of gymnasium's or RLlib's, from which users inherit."""

    _next_seed: int | None = None

    def reset(self: Any, **kwargs: Any) -> Any:
        seed, self._next_seed = self._next_seed, None
        return super().reset(**{"seed": seed, **kwargs})[0]  # type: ignore[misc]

    def step(self: Any, action: Nest) -> Any:
        return as_four(super().step(action))  # type: ignore[misc]

    def seed(self, seed: int | None = None) -> None:
        self._next_seed = seed


def _own_or_inner(name: str) -> property:
    def read(self: Any) -> Any:
        own = vars(self).get(f"_{name}")
        return getattr(self.env, name, getattr(Env, name, None)) if own is None else own

    return property(read, lambda self, value: vars(self).update({f"_{name}": value}))


class Wrapper(Forwarding, Env):
    """Has the old interface, around an env with either."""

    action_space = _own_or_inner("action_space")
    observation_space = _own_or_inner("observation_space")
    metadata = _own_or_inner("metadata")
    reward_range = _own_or_inner("reward_range")
    spec = _own_or_inner("spec")

    def __init__(self, env: gymnasium.Env) -> None:
        self.env = forwarding(env)

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def reset(self, **kwargs: Any) -> Any:
        if has_new_reset(self.env.reset) and "_next_seed" in vars(self):
            kwargs = {"seed": vars(self).pop("_next_seed"), **kwargs}
        return split_reset(self.env, self.env.reset(**kwargs))[0]

    def step(self, action: Nest) -> Any:
        return as_four(self.env.step(action))

    def seed(self, seed: int | None = None) -> Any:
        if has_new_reset(self.env.reset):
            self._next_seed = seed
        else:
            seed_env(self.env, seed)
        return [seed]

    def render(self, mode: str = "human", **kwargs: Any) -> Any:
        if inspect.signature(self.env.render).parameters:
            return self.env.render(mode, **kwargs)
        self.unwrapped.render_mode = mode
        return self.env.render()

    def close(self) -> Any:
        return self.env.close()


class ObservationWrapper(Wrapper):
    def reset(self, **kwargs: Any) -> Any:
        return self.observation(super().reset(**kwargs))

    def step(self, action: Nest) -> Any:
        obs, *rest = super().step(action)
        return self.observation(obs), *rest


class RewardWrapper(Wrapper):
    def step(self, action: Nest) -> Any:
        obs, reward, *rest = super().step(action)
        return obs, self.reward(reward), *rest


class ActionWrapper(Wrapper):
    def step(self, action: Nest) -> Any:
        return super().step(self.action(action))


def __getattr__(name: str) -> Any:
    return getattr(gymnasium.core, name)
