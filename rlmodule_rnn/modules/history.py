"""The window of previous observations, actions and rewards that a module may read."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from ray.rllib.core.rl_module.rl_module import RLModule

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values

#: A dict of arrays `[n, ...]`, oldest first: `obs_<leaf>`, `actions_<leaf>` and `rewards`.
#: Before the episode's start they hold its first observation, zero actions and zero rewards.
HISTORY = "rlmodule_rnn_history"
Window = dict[str, Any]

_REWARD = Box(-np.inf, np.inf, ())


def keyed(column: str, leaves: Iterable[object]) -> Window:
    """The leaves of an observation or action, under their keys in a window."""
    return {f"{column}_{i}": leaf for i, leaf in enumerate(leaves)}


@dataclass(frozen=True)
class HistoryLength:
    """How many steps before the current one a module reads."""

    obs: int = 0
    actions: int = 0
    rewards: int = 0

    def __bool__(self) -> bool:
        return bool(self.obs or self.actions or self.rewards)

    def spaces(self, obs_space: Space, action_space: Space) -> dict[str, tuple[Any, int]]:
        """For each key of the window, the space of one step and the number of steps."""
        found: Window = {}
        for column, space in (("obs", obs_space), ("actions", action_space)):
            if steps := getattr(self, column):
                found |= keyed(column, [(leaf, steps) for leaf in leaf_spaces(space)])
        return found | {"rewards": (_REWARD, self.rewards)} if self.rewards else found

    def zeros(self, obs_space: Space, action_space: Space) -> Window:
        parts = self.spaces(obs_space, action_space).items()
        return {key: np.zeros((steps, *leaf.shape), leaf.dtype) for key, (leaf, steps) in parts}


def entries_of_step(module: RLModule, obs: Nest, action: Nest, reward: Nest) -> Window:
    """What a step, or a batch of them, adds to each part of the window."""
    length, step = module.history_length, {"rewards": reward}
    if length.obs:
        step |= keyed("obs", leaf_values(module.observation_space, obs))
    if length.actions:
        step |= keyed("actions", leaf_values(module.action_space, action))
    return step


def advanced(window: Mapping[str, Any], entries: Mapping[str, Any], axis: int = 0) -> Window:
    """Each entry as the newest step of its part, and the oldest dropped. Steps are on `axis`."""
    leading, new = (slice(None),) * axis, dict(window)
    kept = (*leading, slice(1, None))
    for key in filter(entries.__contains__, window):
        past, newest = window[key], entries[key]
        if isinstance(past, torch.Tensor):
            newest = newest.unsqueeze(axis).to(past.dtype)
            new[key] = newest if past.shape[axis] == 1 else torch.cat([past[kept], newest], axis)
        else:
            newest = np.asarray(newest, past.dtype)[(*leading, None)]
            new[key] = np.concatenate([past[kept], newest], axis)
    return new
