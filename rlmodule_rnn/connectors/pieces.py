"""Keeps track of the pieces of episodes that a learner gets from a buffer or from files."""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModule

from rlmodule_rnn._ray import Episodes
from rlmodule_rnn.connectors.history import module_of
from rlmodule_rnn.modules.extra_loss import NEXT_OBS

#: In a batch of recorded episodes: each step's place in its episode, from 1.
STEP_NUMBER = "rlmodule_rnn_step"
#: Until episodes are joined: -1 where one begins, -2 where one goes on after a cut, and else 1.
EPISODE_STEP = "rlmodule_rnn_marks"


class SeparatePieces(ConnectorV2):
    """RLlib's connectors would join two pieces of one episode, whose states then go astray."""

    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: object) -> Any:
        for i, episode in enumerate(episodes):
            episode.id_ = f"{episode.id_}_{i}"
        return batch


class NumberSteps(ConnectorV2):
    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: object) -> Any:
        for episode in self.single_agent_episode_iterator(episodes, False):
            count = len(episode)
            self.add_n_batch_items(batch, STEP_NUMBER, np.arange(1, count + 1), count, episode)
        return batch


class AddNextObservations(ConnectorV2):
    """For the modules that have an `extra_loss`."""

    def __call__(
        self, *, rl_module: RLModule, batch: dict[str, Any], episodes: Episodes, **kwargs: object
    ) -> Any:
        for episode in self.single_agent_episode_iterator(episodes if rl_module else [], False):
            options, count = getattr(module_of(rl_module, episode), "options", None), len(episode)
            if count and getattr(options, "extra_loss", None):
                following = episode.get_observations(slice(1, count + 1))
                self.add_n_batch_items(batch, NEXT_OBS, following, count, episode)
        return batch


class NumberEpisodeSteps(ConnectorV2):
    """For the modules that learn from whole episodes."""

    def __call__(
        self, *, rl_module: RLModule, batch: dict[str, Any], episodes: Episodes, **kwargs: object
    ) -> Any:
        for episode in self.single_agent_episode_iterator(episodes if rl_module else [], False):
            module, count = module_of(rl_module, episode), len(episode)
            if count and module.is_stateful() and module.model_config.get("joins_episodes"):
                marks = np.ones(count, np.int32)
                marks[0] = -2 if episode.t_started else -1
                self.add_n_batch_items(batch, EPISODE_STEP, marks, count, episode)
        return batch
