"""Lays short sequences end to end in rows, on which torch's compiled LSTM wastes little."""

from __future__ import annotations

import bisect
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from rlmodule_rnn.cores.packed import Packing

_ROWS_A_STEP_COSTS = 3


class Rows(NamedTuple):
    #: For each row, the sequence that it starts with.
    leaders: Tensor
    #: `[width, rows]`: the packed step in each slot.
    sources: Tensor
    #: `[width, rows, 1]`: 1 on the slot before a later sequence, where the state must be wiped.
    wipes: Tensor
    #: The flattened slot of each packed step.
    slots: Tensor


def _placed(lengths: list[int], is_fresh: list[bool], width: int) -> tuple[list[int], list[Any]]:
    """The first sequence of each row, and each sequence's row and start."""
    leaders, places = list[int](), [(0, 0)] * len(lengths)
    #: The free slots of each row, and its number. A sequence takes the tightest that it fits.
    room: list[tuple[int, int]] = []
    for i in sorted(range(len(lengths)), key=lambda i: (is_fresh[i], -lengths[i])):
        place = bisect.bisect(room, (lengths[i] + 1, -1)) if is_fresh[i] else len(room)
        if place < len(room):
            free, row = room.pop(place)
            start = width - free + 1
        else:
            row, start = len(leaders), 0
            leaders.append(i)
        places[i] = row, start
        bisect.insort(room, (width - start - lengths[i], row))
    return leaders, places


def end_to_end(packing: Packing, is_fresh: list[bool]) -> Rows:
    """Only a fresh sequence, whose state is zero, can follow another."""
    lengths = packing.lengths.tolist()
    # Rounded up, since torch compiles its LSTM anew for each shape.
    least = min(-(-max(lengths) // 8) * 8, packing.shape[1])
    # Longer rows fill up better, but each time step has a cost of its own.
    ways = {x: _placed(lengths, is_fresh, x) for x in (least, least * 3 // 2)}
    width = min(ways, key=lambda x: x * (len(ways[x][0]) + _ROWS_A_STEP_COSTS))
    leaders, places = ways[width]

    (row_of, start_of), rows = np.array(places).T, len(leaders)
    firsts = start_of * rows + row_of
    slots = firsts[packing.rows] + packing.times * rows
    sources, wipes = np.zeros(rows * width, np.int64), np.zeros(rows * width, np.float32)
    sources[slots], wipes[firsts[start_of > 0] - rows] = np.arange(packing.count), 1
    arrays = np.array(leaders), sources.reshape(-1, rows), wipes.reshape(-1, rows, 1), slots
    return Rows(*map(torch.from_numpy, arrays))
