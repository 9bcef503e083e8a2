"""Runs padded sequences in spans of time, each without the rows that have ended before it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import combinations, pairwise
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from rlmodule_rnn.nests import combine, map_leaves

Run = Callable[[Sequence[Tensor], Any], tuple[Tensor, Any]]


def spans_for(lengths: list[int], steps: int, weights: int) -> list[tuple[int, int, int]]:
    """The cheapest way to cut: each span's rows, first step and end."""
    # What one more call costs on a CPU, in steps of one row. Measured on torch's LSTM.
    call = 25 + 10_000_000 / max(weights, 1)
    longest = min(max(*lengths, 1), steps)
    places = sorted({longest * i // 6 for i in range(1, 6)} - {0})
    rows = {0: len(lengths)} | {t: sum(length > t for length in lengths) for t in places}
    plans = (
        [(rows[start], start, stop) for start, stop in pairwise([0, *cuts, longest])]
        for count in range(4)
        for cuts in combinations(places, count)
    )
    return min(plans, key=lambda plan: sum(call + n * (stop - start) for n, start, stop in plan))


def without_padding(
    run: Run, values: Sequence[Tensor], state: Any, lengths: Tensor, weights: int
) -> tuple[Tensor, Any]:
    """`run(values, state)` on the first `lengths` steps of each row. The rest may differ."""
    count, steps = values[0].shape[:2]
    spans = spans_for(lengths.long().tolist(), steps, weights)
    if spans == [(count, 0, steps)]:
        return run(values, state)
    order = lengths.argsort(descending=True, stable=True)
    state = map_leaves(itemgetter(order), state)
    outputs, left_behind = [], []
    for rows, start, stop in spans:
        left_behind.append(map_leaves(itemgetter(slice(rows, None)), state))
        state = map_leaves(itemgetter(slice(rows)), state)
        y, state = run([x[order[:rows], start:stop] for x in values], state)
        # The last span also makes up for the steps that no row has.
        after = steps - stop if stop == spans[-1][2] else 0
        outputs.append(nn.functional.pad(y, (0, 0, 0, after, 0, count - rows)))
    state = combine(lambda parts: torch.cat(list(parts)), [state, *reversed(left_behind)])
    back = order.argsort()
    return torch.cat(outputs, 1).index_select(0, back), map_leaves(itemgetter(back), state)
