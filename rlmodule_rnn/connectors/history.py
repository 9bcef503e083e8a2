"""Gives modules their previous observations, actions and rewards.

Each step's window is stored with the step, because the module returns it. So a chunk of an
episode carries its own past, wherever it was cut and however long its agent waited, and
`episode_lookback_horizon` need not know how far a module looks back.
"""

from __future__ import annotations

from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule

from rlmodule_rnn._util.nests import map_leaves, put_rows
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values
from rlmodule_rnn.modules.history import HISTORY, Window, entries_of_step


def module_of(rl_module: Any, episode: Any) -> Any:
    """The module that acts in a single agent's episode."""
    if isinstance(rl_module, MultiRLModule):
        module_id = DEFAULT_MODULE_ID if episode.module_id is None else episode.module_id
        rl_module = rl_module[module_id]
    return rl_module.unwrapped()


def _start_window(module: Any, first_obs: Any) -> Window:
    length, window = module.history_length, {}
    if length.obs:
        space = module.observation_space
        pairs = zip(leaf_spaces(space), leaf_values(space, first_obs), strict=True)
        for i, (leaf, value) in enumerate(pairs):
            window[f"obs_{i}"] = np.stack([np.asarray(value, leaf.dtype)] * length.obs)
    if length.actions:
        for i, leaf in enumerate(leaf_spaces(module.action_space)):
            window[f"actions_{i}"] = np.zeros((length.actions, *leaf.shape), leaf.dtype)
    if length.rewards:
        window["rewards"] = np.zeros(length.rewards, np.float32)
    return window


def _step(module: Any, episode: Any, index: int) -> dict[str, Any]:
    """A negative index counts from the last action."""
    obs = episode.get_observations(index - 1 if index < 0 else index)
    return entries_of_step(module, obs, episode.get_actions(index), episode.get_rewards(index))


def _advance(window: Window, step: dict[str, Any]) -> Window:
    return {
        key: np.concatenate([past[1:], np.asarray(step[key], past.dtype)[None]])
        for key, past in window.items()
    }


def latest_window(module: Any, episode: Any) -> Window:
    """The window for the decision that a running episode is waiting for."""
    if episode.t == 0:
        return _start_window(module, episode.get_observations(-1))
    return _advance(episode.get_extra_model_outputs(HISTORY, -1), _step(module, episode, -1))


def next_windows(
    module: Any, windows: Window, step: tuple[Any, Any, Any], new_obs: Any, restarted: list[int]
) -> Window:
    """`latest_window` for all envs at once. `step` has their observations, actions and rewards."""
    entries = entries_of_step(module, *step)
    windows = {
        key: np.concatenate([past[:, 1:], np.asarray(entries[key], past.dtype)[:, None]], axis=1)
        for key, past in windows.items()
    }
    for row in restarted:
        put_rows(windows, [row], _start_window(module, map_leaves(itemgetter(row), new_obs)))
    return windows


def _replayed_windows(module: Any, episode: Any) -> list[Window]:
    """Those of an episode that some other policy played."""
    if episode.t_started > 0:
        raise ValueError(
            f"{type(module).__name__} reads earlier steps, but this part of an episode did not "
            "record them. Sample it with a config that went through `configure`."
        )
    steps = (_step(module, episode, i) for i in range(len(episode) - 1))
    return list(accumulate(steps, _advance, initial=_start_window(module, episode.observations[0])))


class _HistoryConnector(ConnectorV2):
    def _readers(self, rl_module: Any, episodes: Any, stepped_only: bool) -> list[tuple[Any, Any]]:
        if rl_module is None:
            return []
        modules = rl_module.values() if isinstance(rl_module, MultiRLModule) else [rl_module]
        if not any(getattr(module.unwrapped(), "history_length", None) for module in modules):
            return []
        pairs = [
            (module_of(rl_module, episode), episode)
            for episode in self.single_agent_episode_iterator(episodes, stepped_only)
        ]
        return [pair for pair in pairs if getattr(pair[0], "history_length", None)]


class AddHistoryInRollouts(_HistoryConnector):
    def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **kwargs: Any) -> Any:
        for module, episode in self._readers(rl_module, episodes, stepped_only=True):
            self.add_batch_item(batch, HISTORY, latest_window(module, episode), episode)
        return batch


class AddHistoryInTraining(_HistoryConnector):
    def __call__(self, *, rl_module: Any, batch: Any, episodes: Any, **kwargs: Any) -> Any:
        for module, episode in self._readers(rl_module, episodes, stepped_only=False):
            count = len(episode)
            if count == 0:
                continue
            if HISTORY in episode.extra_model_outputs:
                stored = episode.get_extra_model_outputs(HISTORY, slice(0, count))
            else:
                stored = _replayed_windows(module, episode)
            if isinstance(stored, list):
                stored = {key: np.stack([window[key] for window in stored]) for key in stored[0]}
            windows = {key: np.array(column) for key, column in stored.items()}
            if count > 1:
                # The step that RLlib appends for bootstrapping repeats the last stored window.
                before = {key: column[-2] for key, column in windows.items()}
                for key, last in _advance(before, _step(module, episode, count - 2)).items():
                    windows[key][-1] = last
            self.add_n_batch_items(batch, HISTORY, windows, count, episode)
        return batch
