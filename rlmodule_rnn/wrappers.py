"""Moves a mask into the observation, which is all that an RLModule sees."""

from __future__ import annotations

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlmodule_rnn._ray.many_agents import has_many_agents
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.layers.masks import choice_sizes

_KEY = "action_mask"


class ActionMaskWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Adds "action_mask" to the observation, from `env.action_masks()` or `info["action_mask"]`.

    A Dict observation gains the key. Any other becomes `{"observations": ..., "action_mask": ...}`.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        if has_many_agents(env) or hasattr(env, "possible_agents"):
            raise ValueError(
                f"ActionMaskWrapper wraps envs with one agent, and {type(env).__name__} has many. "
                f"Make each agent's observation a Dict with the entry {_KEY!r}."
            )
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        gymnasium.Wrapper.__init__(self, env)
        inner = env.observation_space
        entries = dict(inner.spaces) if isinstance(inner, spaces.Dict) else {"observations": inner}
        if _KEY in entries:
            raise ValueError(f"The observation has {_KEY!r} already, so it needs no wrapper.")
        if not choice_sizes(env.action_space):
            raise ValueError(f"The action space {env.action_space} has no discrete part to mask.")
        self.observation_space = spaces.Dict({**entries, _KEY: _mask_space(env.action_space)})

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        return self._with_mask(obs, info, is_final=False), info

    def step(self, action: Nest) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs = self._with_mask(obs, info, is_final=terminated or truncated)
        return obs, reward, terminated, truncated, info

    def _with_mask(self, obs: Any, info: dict[str, Any], is_final: bool) -> dict[str, Any]:
        if self.env.has_wrapper_attr("action_masks"):
            mask = self.env.get_wrapper_attr("action_masks")
            mask = mask() if callable(mask) else mask
        elif _KEY in info or is_final:
            mask = info.get(_KEY)
        else:
            raise ValueError(
                f"{self.env.unwrapped} has no `action_masks()`, and its info has no {_KEY!r}. "
                "It must give one of them after `reset` and after every `step`."
            )
        entries = (
            obs if isinstance(self.env.observation_space, spaces.Dict) else {"observations": obs}
        )
        return {**entries, _KEY: _mask_value(self.env.action_space, mask)}


def _mask_space(action: spaces.Space) -> spaces.Space:
    if isinstance(action, spaces.Dict):
        return spaces.Dict({k: _mask_space(s) for k, s in action.items() if choice_sizes(s)})
    if isinstance(action, spaces.Tuple):
        return spaces.Tuple([_mask_space(s) for s in action if choice_sizes(s)])
    return spaces.MultiBinary(sum(choice_sizes(action)))


def _numbers(mask: Any) -> np.ndarray:
    if isinstance(mask, (list, tuple)) and len(mask) and np.ndim(mask[0]):
        return np.concatenate([_numbers(part) for part in mask])
    return np.ravel(mask)


def _split_if_joined(action: spaces.Tuple, mask: Any) -> Any:
    """A Tuple's mask may be one vector, with the entries of its discrete parts in a row."""
    sizes = [sum(choice_sizes(part)) for part in action]
    if len(mask) != sum(sizes) or not all(map(np.isscalar, mask)):
        return mask
    return np.split(np.asarray(mask), np.cumsum(sizes)[:-1])


def _mask_value(action: spaces.Space, mask: Any) -> Any:
    """None allows everything, as it does in gymnasium."""
    if isinstance(action, spaces.Dict):
        masks = mask or {}
        if unknown := masks.keys() - action.spaces.keys():
            raise ValueError(f"The mask has the keys {sorted(unknown)}, which {action} lacks.")
        return {k: _mask_value(s, masks.get(k)) for k, s in action.items() if choice_sizes(s)}
    if isinstance(action, spaces.Tuple):
        parts = [None] * len(action) if mask is None else _split_if_joined(action, mask)
        if len(parts) != len(action):
            raise ValueError(f"The mask needs {len(action)} parts for {action}, None for a Box.")
        return tuple(
            _mask_value(s, m) for s, m in zip(action, parts, strict=True) if choice_sizes(s)
        )
    size = sum(choice_sizes(action))
    values = np.ones(size) if mask is None else _numbers(mask)
    if isinstance(action, spaces.MultiBinary) and 2 * len(values) == size:
        values = np.column_stack([np.ones_like(values), values]).ravel()  # A bit may stay unset.
    if len(values) != size or not np.isin(values, (0, 1)).all():
        raise ValueError(f"The mask for {action} must be {size} zeros and ones, not {mask!r}.")
    return values.astype(np.int8)
