"""The window of previous observations, actions and rewards that a module may read."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from rlmodule_rnn._util.spaces import leaf_values

#: A dict of arrays `[n, ...]`, oldest first: `obs_<leaf>`, `actions_<leaf>` and `rewards`.
#: Before the episode's start they hold its first observation, zero actions and zero rewards.
HISTORY = "rlmodule_rnn_history"

Window = dict[str, np.ndarray]


@dataclass(frozen=True)
class HistoryLength:
    """How many steps before the current one a module reads."""

    obs: int = 0
    actions: int = 0
    rewards: int = 0

    def __bool__(self) -> bool:
        return bool(self.obs or self.actions or self.rewards)


def entries_of_step(module: Any, obs: Any, action: Any, reward: Any) -> dict[str, Any]:
    """What a step, or a batch of them, adds to each part of the window."""
    length = module.history_length
    step: dict[str, Any] = {}
    if length.obs:
        step |= {f"obs_{i}": x for i, x in enumerate(leaf_values(module.observation_space, obs))}
    if length.actions:
        step |= {f"actions_{i}": x for i, x in enumerate(leaf_values(module.action_space, action))}
    if length.rewards:
        step["rewards"] = reward
    return step
