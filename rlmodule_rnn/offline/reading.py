"""Feeds BC and MARWIL recorded episodes from their start.

RLlib cuts pieces at random, gives each the initial state, and takes a piece's return from a value
function that never learns. Algorithm checkpoints name these classes by their paths.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Sequence
from itertools import product
from operator import attrgetter
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.offline.offline_prelearner import OfflinePreLearner
from ray.rllib.utils.replay_buffers.episode_replay_buffer import EpisodeReplayBuffer

from rlmodule_rnn._util.spaces import children
from rlmodule_rnn.connectors.pieces import STEP_NUMBER
from rlmodule_rnn.modules.history import HISTORY

_OF_THE_RECORDER = (Columns.STATE_IN, Columns.STATE_OUT, HISTORY)
_FOR_EACH_ROW = (Columns.STATE_IN, Columns.NEXT_STATE_IN)


class WholeEpisodes(EpisodeReplayBuffer):
    """In place of the reader's replay buffer: what was added comes out, whole and once."""

    _episodes: Sequence[Any] = ()

    def add(self, episodes: Iterable[Any]) -> None:
        self._episodes = sorted(filter(len, episodes), key=attrgetter("id_"))
        for episode, key in product(self._episodes, _OF_THE_RECORDER):
            episode.extra_model_outputs.pop(key, None)

    def sample(self, **request: object) -> list[Any]:
        return [episode.to_numpy() for episode in self._episodes]


class RecurrentPreLearner(OfflinePreLearner):
    """Cuts long episodes into sequences that overlap, and trains on each step once."""

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        prefix = f"{DEFAULT_MODULE_ID}/"
        refuse_tuples(self.observation_space, self.action_space)
        columns = {
            key.removeprefix(prefix): np.asarray(x) for key, x in super().__call__(batch).items()
        }
        numbers = columns.pop(STEP_NUMBER)
        if numbers.ndim == 2:
            columns = self._with_overlap(columns, numbers)
        rows = len(columns[Columns.ACTIONS] if numbers.ndim == 1 else columns[Columns.SEQ_LENS])
        order = np.random.default_rng(self.config.seed).permutation(rows)
        return {prefix + key: x[order] for key, x in columns.items()}

    def _with_overlap(self, columns: dict[str, np.ndarray], numbers: np.ndarray) -> dict[str, Any]:
        """`numbers` counts each episode's steps from 1, and is 0 in the padding."""
        length = numbers.shape[1]
        burn_in = self.config.prelearner_buffer_kwargs.get("burn_in", length // 2)
        episodes = np.split(np.flatnonzero(numbers), np.flatnonzero(numbers[numbers > 0] == 1)[1:])
        counts = columns[Columns.LOSS_MASK].ravel()
        # The step that MARWIL appends for its targets, which are known by now, has no loss.
        sources, is_trained = _sequences([own[counts[own]] for own in episodes], length, burn_in)
        if len(sources) > len(episodes):
            warnings.warn(
                f"Recorded episodes of up to {max(map(len, episodes))} steps are longer than "
                f"`max_seq_len={length}`, so later steps are learned from as few as {burn_in} "
                "before them. Raise `max_seq_len` if the policy must remember more.",
                stacklevel=2,
            )
        result = {}
        for key, x in columns.items():
            if key.partition("/")[0] in _FOR_EACH_ROW:
                result[key] = x[:1].repeat(len(sources), axis=0)
            elif key != Columns.SEQ_LENS:
                steps = x.reshape(-1, *x.shape[2:])
                result[key] = np.concatenate([steps, np.zeros_like(steps[:1])])[sources]
        return result | {Columns.LOSS_MASK: is_trained, Columns.SEQ_LENS: (sources >= 0).sum(1)}


def refuse_tuples(*given: spaces.Space) -> None:
    for space in given:
        if isinstance(space, spaces.Tuple):
            raise ValueError(f"RLlib's offline data cannot hold a {space}. Make it a Dict.")
        refuse_tuples(*(part for _, part in children(space, sort=False)))


def _sequences(
    episodes: Sequence[np.ndarray], length: int, burn_in: int
) -> tuple[np.ndarray, np.ndarray]:
    """For each place in each row, its step or -1 for padding, and whether it has a loss."""
    sources, is_trained, places = [], [], np.arange(length)
    for steps in episodes:
        done = 0
        while done < len(steps):
            # The last one starts early enough to be full.
            start = max(min(done - burn_in, len(steps) - length), 0)
            own = steps[start : start + length]
            sources.append(np.pad(own, (0, length - len(own)), constant_values=-1))
            is_trained.append((places >= done - start) & (places < len(own)))
            done = start + len(own)
    return np.array(sources), np.array(is_trained)
