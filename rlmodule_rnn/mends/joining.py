"""Whole episodes for `max_seq_len=None`, laid end to end so that there is little padding."""

from __future__ import annotations

import heapq
from typing import Any

import numpy as np
import torch
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.connectors.learner import NumpyToTensor
from ray.rllib.core import Columns
from ray.rllib.core.learner.torch.torch_learner import TorchLearner
from ray.rllib.core.rl_module import MultiRLModule
from torch import Tensor

from rlmodule_rnn._ray import running
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.connectors.pieces import EPISODE_STEP, NumberEpisodeSteps
from rlmodule_rnn.modules.episode_rows import STARTS


def _places(lengths: np.ndarray, is_fresh: np.ndarray) -> tuple[np.ndarray, list[int], list[int]]:
    """The first slot of each piece, and for each row its first piece and how full it is."""
    width, places = int(lengths.max()), np.zeros(len(lengths), np.int64)
    leaders: list[int] = []
    heap: list[tuple[int, int]] = []
    for i in np.lexsort((-lengths, is_fresh)).tolist():
        if is_fresh[i] and heap and heap[0][0] + lengths[i] <= width:
            filled, row = heapq.heappop(heap)
        else:
            filled, row = 0, len(leaders)
            leaders.append(i)
        places[i] = row * width + filled
        heapq.heappush(heap, (filled + int(lengths[i]), row))
    return places, leaders, [filled for filled, _ in sorted(heap, key=lambda x: x[1])]


def _joined(columns: dict[str, Any]) -> dict[str, Any]:
    numbers = columns.pop(EPISODE_STEP)
    device, short = numbers.device, numbers.shape[1]
    numbers = numbers.flatten().cpu().numpy()
    real = np.flatnonzero(numbers)
    firsts = np.flatnonzero(numbers[real] < 0)
    lengths = np.diff(firsts, append=len(real))
    places, leaders, filled = _places(lengths, numbers[real[firsts]] == -1)
    slots = np.repeat(places - firsts, lengths) + np.arange(len(real))
    shape = len(leaders), int(lengths.max())
    sources, targets, rows = (
        torch.from_numpy(x).to(device) for x in (real, slots, real[firsts[leaders]] // short)
    )

    def moved(x: Tensor) -> Tensor:
        new = x.new_zeros(shape[0] * shape[1], *x.shape[2:])
        new[targets] = x.flatten(0, 1)[sources]
        return new.unflatten(0, shape)

    by_row = {
        Columns.STATE_IN: map_leaves(lambda x: x[rows], columns.pop(Columns.STATE_IN)),
        Columns.SEQ_LENS: columns.pop(Columns.SEQ_LENS).new_tensor(filled),
    }
    columns[STARTS] = torch.from_numpy(numbers < 0).to(device).view(-1, short)
    return map_leaves(moved, columns) | by_row


class JoinEpisodes(ConnectorV2):
    """Checkpoints name this class."""

    def __call__(self, *, rl_module: MultiRLModule, batch: dict[str, Any], **kwargs: object) -> Any:
        return {name: _joined(dict(x)) if EPISODE_STEP in x else x for name, x in batch.items()}


class JoinsEpisodes(TorchLearner):
    _joins = False

    def build(self) -> None:
        super().build()
        pipeline = running.learner_connectors(self)
        if any(isinstance(x, NumberEpisodeSteps) for x in getattr(pipeline, "connectors", ())):
            self._joins = True
            pipeline.insert_after(NumpyToTensor, JoinEpisodes())

    def update(self, *args: Any, **kwargs: Any) -> Any:
        data = kwargs.get("training_data")
        if self._joins and data and kwargs.get("minibatch_size"):
            data.solve_refs()
            # A minibatch holds at least one episode with its bootstrap step, or RLlib cuts none.
            longest = max(map(len, data.episodes or ()), default=0)
            kwargs["minibatch_size"] = max(kwargs["minibatch_size"], longest + 2)
        return super().update(*args, **kwargs)
