"""Lays short sequences end to end, so that an LSTM does not spend its time on padding.

Torch's packed sequences, and any scheme of several calls, are slower on a CPU than the padding.
"""

from __future__ import annotations

import heapq
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

#: Each new shape costs a kernel's compilation, so widths are rounded up to this.
_WIDTH_STEP = 4


class Packing(NamedTuple):
    #: For each packed row, the sequence that it starts with.
    leaders: Tensor
    #: `[rows, width]`: which of the batch's flattened steps is in each slot.
    sources: Tensor
    #: `[rows, width]`: True on the slot before a later sequence, where the state must be wiped.
    wipes: Tensor
    #: `[B, T]`: the flattened slot of each step. Padding repeats its sequence's last one.
    slots: Tensor

    def pack(self, x: Tensor) -> Tensor:
        return _take(x, self.sources)

    def unpack(self, y: Tensor) -> Tensor:
        return _take(y, self.slots)


def _take(x: Tensor, places: Tensor) -> Tensor:
    return x.flatten(0, 1).index_select(0, places.flatten()).unflatten(0, places.shape)


def plan_packing(lengths: list[int], is_fresh: list[bool], steps: int) -> Packing | None:
    """None if it would save little. Only a fresh sequence, whose state is zero, can follow one."""
    count = len(lengths)
    rows = max(count - sum(is_fresh), (count + 1) // 2)
    if min(lengths) < 1 or max(lengths) > steps or sum(lengths) > 0.75 * count * steps:
        return None
    order = sorted(range(count), key=lambda i: (is_fresh[i], -lengths[i]))
    row_of, start_of = np.zeros((2, count), np.int64)
    row_of[order[:rows]] = range(rows)
    filled = sorted((lengths[i], row) for row, i in enumerate(order[:rows]))
    for i in order[rows:]:
        end, row = filled[0]
        row_of[i], start_of[i] = row, end + 1
        heapq.heapreplace(filled, (end + 1 + lengths[i], row))
    width = -(-max(filled)[0] // _WIDTH_STEP) * _WIDTH_STEP
    if rows * width > 0.8 * count * steps:
        return None

    firsts, times, ends = row_of * width + start_of, np.arange(steps), np.array(lengths)[:, None]
    slots = firsts[:, None] + np.minimum(times, ends - 1)
    sources, wipes = np.zeros(rows * width, np.int64), np.zeros(rows * width, bool)
    sources[slots[times < ends]] = np.flatnonzero(times < ends)
    wipes[firsts[start_of > 0] - 1] = True
    arrays = np.array(order[:rows]), sources.reshape(rows, -1), wipes.reshape(rows, -1), slots
    return Packing(*map(torch.from_numpy, arrays))
