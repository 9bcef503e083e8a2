"""Moves masks and global state into the observation, which is all that an RLModule sees."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rlmodule_rnn._ray.agent_wrapper import AgentWrapper
from rlmodule_rnn._ray.many_agents import has_many_agents
from rlmodule_rnn._util.nests import Nest, map_leaves
from rlmodule_rnn._util.spaces import map_space
from rlmodule_rnn.layers.action_parts import ActionParts
from rlmodule_rnn.layers.masks import choice_sizes

_KEY = "action_mask"
_SOURCES = ("action_masks", _KEY)


def _with_entry(space: spaces.Space, key: str, entry: spaces.Space) -> spaces.Dict:
    entries = dict(space.spaces) if isinstance(space, spaces.Dict) else {"observations": space}
    if key in entries:
        raise ValueError(f"The observation has {key!r} already, so it needs no wrapper.")
    return spaces.Dict({**entries, key: entry})


def _entries(space: spaces.Space, obs: Any) -> Any:
    return obs if isinstance(space, spaces.Dict) else {"observations": obs}


class _Masks:
    """Brings the masks of one action space into one form."""

    def __init__(self, action_space: spaces.Space, depends_on: Mapping[Any, Any] | None) -> None:
        if not choice_sizes(action_space):
            raise ValueError(f"The action space {action_space} has no discrete part to mask.")
        self._actions = (
            ActionParts(action_space, depends_on).as_tables() if depends_on else action_space
        )
        self.space = _mask_space(self._actions)

    def read(self, owner: object, found: Any, info: Mapping[str, Any], is_final: bool) -> Any:
        if found is None and _KEY not in info and not is_final:
            raise ValueError(
                f"{owner} has no `action_masks()`, and its info has no {_KEY!r}. "
                "It must give one of them after `reset` and after every `step`."
            )
        return _mask_value(self._actions, info.get(_KEY) if found is None else found[0])


class ActionMaskWrapper(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Adds "action_mask" to the observation, from `env.action_masks` or `info["action_mask"]`.

    A Dict observation gains the key. Any other becomes `{"observations": ..., "action_mask": ...}`.
    Of an env with many agents, RLlib's or PettingZoo's, it makes a MultiAgentEnv.

    Args:
        depends_on: That of the spec, if the mask of a part has a row for each choice of another.
    """

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if has_many_agents(env) or hasattr(env, "possible_agents"):
            return _MasksForMany(env, *args, **kwargs)
        return super().__new__(cls)

    def __init__(self, env: gymnasium.Env, depends_on: Mapping[Any, Any] | None = None) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, depends_on=depends_on)
        gymnasium.Wrapper.__init__(self, env)
        self._masks = _Masks(env.action_space, depends_on)
        self.observation_space = _with_entry(env.observation_space, _KEY, self._masks.space)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**kwargs)
        return self._with_mask(obs, info, is_final=False), info

    def step(self, action: Nest) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        obs = self._with_mask(obs, info, is_final=terminated or truncated)
        return obs, reward, terminated, truncated, info

    def _with_mask(self, obs: Any, info: dict[str, Any], is_final: bool) -> dict[str, Any]:
        names = _SOURCES[: 1 if _KEY in info else None]
        sources = map(self.env.get_wrapper_attr, filter(self.env.has_wrapper_attr, names))
        found = next(([x() if callable(x) else x] for x in sources), None)
        mask = self._masks.read(self.env.unwrapped, found, info, is_final)
        return {**_entries(self.env.observation_space, obs), _KEY: mask}


class _MasksForMany(AgentWrapper):
    def __init__(self, env: Any, depends_on: Mapping[Any, Any] | None = None) -> None:
        super().__init__(env)
        #: An agent whose actions are continuous is left as it is.
        masked = [a for a in self.agents if choice_sizes(self.action_spaces[a])] or self.agents
        self._masks = {agent: _Masks(self.action_spaces[agent], depends_on) for agent in masked}
        own = {a: _with_entry(self.inner_spaces[a], _KEY, x.space) for a, x in self._masks.items()}
        self.set_spaces(self.inner_spaces | own)

    def changed(self, obs: dict[Any, Any], infos: dict[Any, Any], ended: set[Any] | None) -> Any:
        obs = dict(obs)
        for agent in obs.keys() & self._masks.keys():
            info, is_final = infos.get(agent) or {}, agent in (ended or ())
            found = (
                None if is_final else self._offered(agent, _SOURCES[: 1 if _KEY in info else None])
            )
            mask = self._masks[agent].read(f"{type(self.game).__name__}", found, info, is_final)
            obs[agent] = {**_entries(self.inner_spaces[agent], obs[agent]), _KEY: mask}
        return obs

    def _offered(self, agent: Any, names: tuple[str, ...]) -> list[Any] | None:
        """From a dict by agent, or a method that takes the agent, or one for whoever acts."""
        owners = (self.game, getattr(self.game, "unwrapped", None))
        for source in (getattr(x, name) for x in owners for name in names if hasattr(x, name)):
            if callable(source) and inspect.signature(source).parameters:
                return [source(agent)]
            masks = source() if callable(source) else source
            is_by_agent = isinstance(masks, Mapping) and masks.keys() <= set(self.possible_agents)
            if is_by_agent and agent not in masks:
                raise ValueError(f"The env's masks have no entry for {agent!r}, who is to act.")
            return [masks[agent] if is_by_agent else masks]
        return None


class GlobalStateWrapper(AgentWrapper):
    """Adds "state" to each agent's observation, for a spec with `critic_only=["state"]`.

    That is the env's `state()`, if it has that and a `state_space`. Otherwise it is the latest
    observation of every agent. Of a MultiAgentEnv or a PettingZoo env it makes a MultiAgentEnv.
    An observation that is no Dict becomes `{"observations": ..., "state": ...}`.
    """

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        own = getattr(self.game, "state_space", None)
        self._has_state = isinstance(own, spaces.Space) and hasattr(self.game, "state")
        state: Any = own if self._has_state else spaces.Tuple(self.inner_spaces.values())
        self.set_spaces({a: _with_entry(x, "state", state) for a, x in self.inner_spaces.items()})
        self._latest: dict[Any, Any] = {}

    def changed(self, obs: dict[Any, Any], infos: dict[Any, Any], ended: set[Any] | None) -> Any:
        if self._has_state:
            state = self.game.state() if callable(self.game.state) else self.game.state
        else:
            if ended is None:
                self._latest = {a: map_space(_unseen, x) for a, x in self.inner_spaces.items()}
            self._latest |= obs
            state = tuple(self._latest.values())
        state = map_leaves(np.array, state)  # Envs reuse their arrays.
        return {a: {**_entries(self.inner_spaces[a], x), "state": state} for a, x in obs.items()}


def _unseen(leaf: Any, _: object) -> np.ndarray:
    """For an agent that has not yet had an observation: the value nearest to zero."""
    zeros = np.zeros(leaf.shape, leaf.dtype) + getattr(leaf, "start", 0)
    return zeros.clip(leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else zeros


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
