"""Lays short sequences end to end in rows, on which torch's compiled LSTM wastes little."""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlmodule_rnn.cores.packed import Packing

#: Each new shape costs a kernel's compilation, so widths are rounded up to this.
_WIDTH_STEP = 2


class Rows(NamedTuple):
    #: For each row, the sequence that it starts with.
    leaders: Tensor
    #: `[width, rows]`: the packed step in each slot.
    sources: Tensor
    #: `[width, rows, 1]`: 1 on the slot before a later sequence, where the state must be wiped.
    wipes: Tensor
    #: The flattened slot of each packed step.
    slots: Tensor


def end_to_end(packing: Packing, is_fresh: list[bool]) -> Rows:
    """Only a fresh sequence, whose state is zero, can follow another."""
    lengths, count = packing.lengths.tolist(), len(is_fresh)
    needed = -(-(packing.count + count // 2) // max(lengths))
    rows = min(max(count - sum(is_fresh), needed), count)
    order = sorted(range(count), key=lambda i: (is_fresh[i], -lengths[i]))
    places = {i: (row, 0) for row, i in enumerate(order[:rows])}
    filled = sorted((lengths[i], row) for row, i in enumerate(order[:rows]))
    for i in order[rows:]:
        end, row = filled[0]
        places[i] = row, end + 1
        heapq.heapreplace(filled, (end + 1 + lengths[i], row))
    width = -(-max(filled)[0] // _WIDTH_STEP) * _WIDTH_STEP

    row_of, start_of = np.array([places[i] for i in range(count)]).T
    firsts = start_of * rows + row_of
    slots = firsts[packing.rows] + packing.times * rows
    sources, wipes = np.zeros(rows * width, np.int64), np.zeros(rows * width, np.float32)
    sources[slots], wipes[firsts[start_of > 0] - rows] = np.arange(packing.count), 1
    arrays = np.array(order[:rows]), sources.reshape(-1, rows), wipes.reshape(-1, rows, 1), slots
    return Rows(*map(torch.from_numpy, arrays))
