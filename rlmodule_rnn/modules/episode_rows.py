"""Runs a trunk on rows in which whole episodes lie end to end."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
import tree
from torch import Tensor

from rlmodule_rnn.cores import CoreState
from rlmodule_rnn.modules.trunk import Trunk

#: In a train batch: True at the first step of each episode, or of a piece of one.
STARTS = "rlmodule_rnn_starts"
#: A further call of the core costs about as much as padding of this many episodes.
_CALL_COST = 8


def _groups(lengths: np.ndarray) -> list[np.ndarray]:
    """Episodes of like lengths, the longest first in each group."""
    order, groups = np.argsort(-lengths, kind="stable"), []
    while len(order):
        own = lengths[order]
        # What each cut would save on the episodes after it, less a call for them.
        savings = (own[0] - own) * np.arange(len(own), 0, -1) - _CALL_COST * (own + 16)
        size = int(savings.argmax()) if savings.max() > 0 else len(own)
        if size < len(own):
            groups += [order[x] for x in _groups(own[:size])]
        else:
            groups.append(order)
        order = order[size:]
    return groups


class EpisodeRows:
    """Only the first episode of a row goes on from a stored state. Any core can run them."""

    def __init__(self, starts: Tensor, filled: Tensor) -> None:
        self._shape, width = starts.shape, starts.shape[1]
        self._has_one_each = not starts[:, 1:].any()
        firsts = np.flatnonzero(starts.cpu().numpy())
        rows = firsts // width
        ends = rows * width + torch.as_tensor(filled).long().cpu().numpy()[rows]
        lengths = np.minimum(np.append(firsts[1:], ends[-1]), ends) - firsts
        #: For each group: its steps in the flattened batch, its rows, and which episodes lead one.
        self._groups, slots, taken = [], np.zeros(starts.numel(), np.int64), 0
        for group in _groups(lengths):
            times, own = np.arange(lengths[group[0]]), lengths[group, None]
            steps = firsts[group, None] + np.minimum(times, own - 1)
            slots[steps[times < own]] = taken + np.flatnonzero(times < own)
            taken += steps.size
            arrays = steps, rows[group], firsts[group] % width == 0
            self._groups.append([torch.from_numpy(x).to(starts.device) for x in arrays])
        self._slots = torch.from_numpy(slots).to(starts.device)

    def through(
        self, trunk: Trunk, values: Sequence[Tensor], state: CoreState, dtype: torch.dtype
    ) -> Tensor:
        x = trunk.encoder(values[: trunk.count], dtype)
        if self._has_one_each:
            return trunk.remember(x, state, dtype)[0]
        x, initial, outputs = x.flatten(0, 1), trunk.initial_state(), []
        for steps, rows, leads in self._groups:

            def start(
                stored: Tensor, fresh: Tensor, rows: Tensor = rows, leads: Tensor = leads
            ) -> Tensor:
                return torch.where(
                    leads.view(-1, *[1] * fresh.ndim), stored[rows], fresh.to(stored)
                )

            own = x.index_select(0, steps.flatten()).unflatten(0, steps.shape)
            y, _ = trunk.remember(own, tree.map_structure(start, state, initial), dtype)
            outputs.append(y.flatten(0, 1))
        return torch.cat(outputs).index_select(0, self._slots).unflatten(0, self._shape)
