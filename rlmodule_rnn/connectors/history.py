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
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rlmodule_rnn._ray import Episodes
from rlmodule_rnn._util.nests import Nest, map_leaves, put_rows, stack
from rlmodule_rnn._util.spaces import leaf_values
from rlmodule_rnn.modules.history import HISTORY, Window, advanced, entries_of_step, keyed


def module_of(rl_module: RLModule, episode: SingleAgentEpisode) -> Any:
    """The module that acts in a single agent's episode."""
    if isinstance(rl_module, MultiRLModule):
        module_id = DEFAULT_MODULE_ID if episode.module_id is None else episode.module_id
        rl_module = rl_module[module_id]
    return rl_module.unwrapped()


def _start_window(module: RLModule, first_obs: Nest) -> Window:
    window = module.history_length.zeros(module.observation_space, module.action_space)
    if module.history_length.obs:
        for key, value in keyed("obs", leaf_values(module.observation_space, first_obs)).items():
            window[key][:] = value
    return window


def _step(module: RLModule, episode: SingleAgentEpisode, index: int) -> dict[str, Any]:
    """A negative index counts from the last action."""
    obs = episode.get_observations(index - 1 if index < 0 else index)
    return entries_of_step(module, obs, episode.get_actions(index), episode.get_rewards(index))


def latest_window(module: RLModule, episode: SingleAgentEpisode) -> Window:
    """The window for the decision that a running episode is waiting for."""
    if episode.t == 0:
        return _start_window(module, episode.get_observations(-1))
    return advanced(episode.get_extra_model_outputs(HISTORY, -1), _step(module, episode, -1))


def next_windows(
    module: RLModule,
    windows: Window,
    step: tuple[Any, Any, Any],
    new_obs: Nest,
    restarted: list[int],
) -> Window:
    """`latest_window` for all envs at once. `step` has their observations, actions and rewards."""
    windows = advanced(windows, entries_of_step(module, *step), axis=1)
    for row in restarted:
        put_rows(windows, [row], _start_window(module, map_leaves(itemgetter(row), new_obs)))
    return windows


def _replayed_windows(module: RLModule, episode: SingleAgentEpisode) -> list[Window]:
    """Those of an episode that some other policy played."""
    if episode.t_started > 0:
        raise ValueError(
            f"{type(module).__name__} reads earlier steps, but this part of an episode did not "
            "record them. Sample it with a config that went through `configure`."
        )
    steps = (_step(module, episode, i) for i in range(len(episode) - 1))
    return list(accumulate(steps, advanced, initial=_start_window(module, episode.observations[0])))


class _HistoryConnector(ConnectorV2):
    def _readers(
        self, rl_module: RLModule, episodes: Episodes, stepped_only: bool
    ) -> list[tuple[Any, Any]]:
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
    def __call__(
        self, *, rl_module: RLModule, batch: dict[str, Any], episodes: Episodes, **kwargs: Any
    ) -> Any:
        for module, episode in self._readers(rl_module, episodes, stepped_only=True):
            self.add_batch_item(batch, HISTORY, latest_window(module, episode), episode)
        return batch


class AddHistoryInTraining(_HistoryConnector):
    def __call__(
        self, *, rl_module: RLModule, batch: dict[str, Any], episodes: Episodes, **kwargs: Any
    ) -> Any:
        for module, episode in self._readers(rl_module, episodes, stepped_only=False):
            count = len(episode)
            if count == 0:
                continue
            if HISTORY in episode.extra_model_outputs:
                stored = episode.get_extra_model_outputs(HISTORY, slice(0, count))
            else:
                stored = _replayed_windows(module, episode)
            windows = stack(stored) if isinstance(stored, list) else map_leaves(np.array, stored)
            if count > 1:
                # The step that RLlib appends for bootstrapping repeats the last stored window.
                before = {key: column[-2] for key, column in windows.items()}
                for key, last in advanced(before, _step(module, episode, count - 2)).items():
                    windows[key][-1] = last
            self.add_n_batch_items(batch, HISTORY, windows, count, episode)
        return batch
