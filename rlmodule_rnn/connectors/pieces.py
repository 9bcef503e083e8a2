"""Keeps track of the pieces of episodes that a learner gets from a buffer or from files."""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2

from rlmodule_rnn._ray import Episodes

#: In a batch of recorded episodes: each step's place in its episode, from 1.
STEP_NUMBER = "rlmodule_rnn_step"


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
