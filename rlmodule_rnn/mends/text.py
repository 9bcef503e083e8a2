"""Takes text out of the keys that a module drops, since RLlib can batch only numbers."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import gymnasium
from gymnasium import spaces

from rlmodule_rnn._ray.agent_wrapper import AgentWrapper
from rlmodule_rnn._ray.many_agents import has_many_agents
from rlmodule_rnn._util.spaces import leaf_spaces
from rlmodule_rnn.layers.encoders import is_array


def _blanks(space: Any, keys: Collection[str]) -> dict[str, int]:
    own = (key for key in keys if isinstance(space, spaces.Dict) and key in space.spaces)
    return {key: 0 for key in own if not all(map(is_array, leaf_spaces(space[key])))}


def _blanked(space: Any, blanks: Collection[str]) -> spaces.Space:
    return spaces.Dict({**space, **dict.fromkeys(blanks, spaces.Discrete(1))}) if blanks else space


class _ForMany(AgentWrapper):
    def __init__(self, env: Any, keys: Collection[str]) -> None:
        super().__init__(env)
        self._blanks = {agent: _blanks(space, keys) for agent, space in self.inner_spaces.items()}
        self.set_spaces(
            {a: _blanked(space, self._blanks[a]) for a, space in self.inner_spaces.items()}
        )

    def changed(self, obs: dict[Any, Any], infos: dict[Any, Any], ended: object) -> Any:
        return {a: {**x, **self._blanks[a]} if self._blanks[a] else x for a, x in obs.items()}


def without_text(env: Any, keys: Collection[str]) -> Any:
    """Each such key then holds a 0."""
    if has_many_agents(env):
        own = env.observation_spaces or getattr(env.observation_space, "spaces", {})
        return _ForMany(env, keys) if any(_blanks(x, keys) for x in own.values()) else env
    if not (blanks := _blanks(env.observation_space, keys)):
        return env
    space = _blanked(env.observation_space, blanks)
    return gymnasium.wrappers.TransformObservation(env, lambda obs: {**obs, **blanks}, space)
