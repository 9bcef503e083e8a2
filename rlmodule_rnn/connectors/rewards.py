"""`clip_rewards` as the old stack applied it; the new one accepts the setting and ignores it."""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2

from rlmodule_rnn._ray import Episodes


class ClipRewards(ConnectorV2):
    """Clips in the episode, so the loss, previous rewards and reported returns all see it."""

    def __init__(self, limit: bool | float = True) -> None:
        """True keeps only the sign."""
        self.limit = limit
        super().__init__()

    def clip(self, rewards: np.ndarray) -> Any:
        return np.sign(rewards) if self.limit is True else np.clip(rewards, -self.limit, self.limit)

    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: object) -> Any:
        # An agent that left early got its last reward without an observation.
        for episode in episodes:
            agents = getattr(episode, "agent_episodes", None)
            for own in [episode] if agents is None else agents.values():
                if len(own):
                    own.set_rewards(new_data=self.clip(own.get_rewards(-1)), at_indices=-1)
        return batch
