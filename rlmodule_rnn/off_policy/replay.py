"""Replays sequences that begin with the state which their first step had.

Algorithm checkpoints name the buffer by its module path.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils.replay_buffers.episode_replay_buffer import EpisodeReplayBuffer

from rlmodule_rnn._ray.buffer_class import PassesForItsParentsName
from rlmodule_rnn.connectors.history import HISTORY


class SequenceEpisodeReplayBuffer(EpisodeReplayBuffer, metaclass=PassesForItsParentsName):
    """Draws steps as RLlib does, and replays as much before each as its sequence has room for.

    Burn-in steps get the weight 0. A sequence from an episode's start has the exact state and
    needs none. RLlib would never train on those first steps, and hang on short episodes.
    """

    def __init__(self, *args: Any, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rng = np.random.default_rng(seed)

    def sample(
        self,
        num_items: int | None = None,
        *,
        batch_length_T: int | None = None,
        min_batch_length_T: int = 0,
        **kwargs: Any,
    ) -> Any:
        if not kwargs.get("sample_episodes"):
            return super().sample(num_items, batch_length_T=batch_length_T, **kwargs)
        length, burn_in = batch_length_T or 1, min_batch_length_T if batch_length_T else 0
        if not batch_length_T:
            if HISTORY not in self.episodes[0].extra_model_outputs:
                return super().sample(num_items, **kwargs)
            # Only sequences keep what the module stored. RLlib counts one step more for each.
            num_items = 2 * (num_items or self.batch_size_B)
        drawn = super().sample(num_items, batch_length_T=length - burn_in, **kwargs)
        return [self._filled(piece, length, burn_in) for piece in drawn]

    def _filled(self, piece: Any, length: int, burn_in: int) -> Any:
        """A longer look-back would do, but RLlib cuts that of a Dict to its number of keys."""
        places = self.episode_id_to_index
        episode = self.episodes[places[piece.id_] - places[self.episodes[0].id_]]
        stop = piece.t - episode.t_started
        start = max(stop - length, 0)
        added = stop - start - len(piece)
        if not added:
            return piece
        sequence = episode.slice(slice(start, stop), len_lookback_buffer=1)
        weights = np.ones(stop - start)
        if sequence.t_started > 0:
            weights[: min(burn_in, added)] = 0
        for key, column in (("weights", weights), ("n_step", np.ones(stop - start, int))):
            sequence.extra_model_outputs[key] = InfiniteLookbackBuffer(column)
        return sequence


def is_sequence_buffer(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, SequenceEpisodeReplayBuffer)
