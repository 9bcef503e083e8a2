"""The minibatches that RLlib would cut, each taken by one look-up of rows."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch

from rlmodule_rnn._ray.hooks import MinibatchPlan
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.modules.packed_batches import TRAINED_LENS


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


def _rows_of(batch: dict[str, Any], rows: torch.Tensor) -> SampleBatch:
    columns: dict[str, Any] = map_leaves(
        lambda x: x.index_select(0, rows if x.is_cpu else rows.to(x.device)), batch
    )
    if Columns.SEQ_LENS in columns:
        # As modules are used to getting them.
        columns[Columns.SEQ_LENS] = columns[Columns.SEQ_LENS].float().cpu()
    return SampleBatch(columns)


def _trained_lengths(batch: SampleBatch) -> torch.Tensor:
    """Up to each row's last step with a loss. PPO has none on the step after an episode."""
    mask = batch[Columns.LOSS_MASK]
    return (mask * torch.arange(1, mask.shape[1] + 1, device=mask.device)).amax(1).clamp(min=1)


def minibatches(plan: MinibatchPlan, may_skip_steps: Collection[str]) -> Iterator[MultiAgentBatch]:
    """The named modules are told which steps they need not compute.

    Not in the last minibatch, where RLlib's metrics read every step.
    """
    whole = plan.batch.policy_batches
    columns = {name: dict(own) for name, own in whole.items()}
    shortened = {name: {TRAINED_LENS: _trained_lengths(whole[name])} for name in may_skip_steps}
    numbers = {name: _row_numbers(*plan.rows_and_step[name], plan.shuffle) for name in whole}
    for left in reversed(range(plan.count)):
        more = shortened if left else {}
        parts = {
            name: _rows_of(own | more.get(name, {}), next(numbers[name]))
            for name, own in columns.items()
        }
        yield MultiAgentBatch(parts, len(plan.batch))
