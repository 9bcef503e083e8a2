"""The minibatches that RLlib would cut, each taken by one look-up of rows."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from rlmodule_rnn._ray.hooks import MinibatchPlan
from rlmodule_rnn._util.nests import map_leaves


def holds_only_tensors(batch: MultiAgentBatch) -> bool:
    leaves = tree.flatten([dict(own) for own in batch.policy_batches.values()])
    return all(isinstance(leaf, torch.Tensor) for leaf in leaves)


def _row_numbers(rows: int, step: int, shuffle: bool) -> Iterator[torch.Tensor]:
    """Runs of `step` rows that wrap round. Each epoch but the first has a new order."""
    order, position = np.arange(rows), 0
    while True:
        taken, missing = [], step
        while position + missing >= rows:
            taken.append(order[position:])
            missing, position = missing - (rows - position), 0
            order = order[np.random.permutation(rows)] if shuffle else order
        taken.append(order[position : position + missing])
        position += missing
        yield torch.from_numpy(np.concatenate(taken))


def _rows_of(batch: SampleBatch, rows: torch.Tensor) -> SampleBatch:
    columns: dict[str, Any] = map_leaves(
        lambda x: x.index_select(0, rows if x.is_cpu else rows.to(x.device)), dict(batch)
    )
    if Columns.SEQ_LENS in columns:
        # As modules are used to getting them.
        columns[Columns.SEQ_LENS] = columns[Columns.SEQ_LENS].float().cpu()
    return SampleBatch(columns)


def minibatches(plan: MinibatchPlan) -> Iterator[MultiAgentBatch]:
    whole = plan.batch.policy_batches
    numbers = {name: _row_numbers(*plan.rows_and_step[name], plan.shuffle) for name in whole}
    for _ in range(plan.count):
        parts = {name: _rows_of(own, next(numbers[name])) for name, own in whole.items()}
        yield MultiAgentBatch(parts, len(plan.batch))
