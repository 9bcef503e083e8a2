"""A minibatch as the old train batch, and a model's `custom_loss` on it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.policies.base import TorchPolicy, as_list
from rlmodule_rnn.policies.model import TrainBatch, rows_in
from rlmodule_rnn.policies.trajectories import POSTPROCESSED


def _train_batch(columns: dict[str, Any]) -> TrainBatch:
    return TrainBatch(columns, rows_in(columns), set())


def old_train_batch(policy: TorchPolicy, batch: Batch, rows: Tensor | None = None) -> TrainBatch:
    """Without RLlib's bootstrap steps. Sequences are padded with zeros to the longest of them.

    `rows` picks sequences by their numbers.
    """
    real, columns = batch[Columns.LOSS_MASK].bool(), dict(batch[POSTPROCESSED])
    if not policy.is_recurrent():
        return _train_batch(map_leaves(lambda x: x[real], columns))
    rows = real.any(1).nonzero().flatten() if rows is None else rows
    lengths = real[rows].sum(1)
    kept = real[rows, : int(lengths.max())]

    def flat(column: Tensor) -> Tensor:
        column = column[rows, : kept.shape[1]]
        column[~kept] = 0
        return column.flatten(0, 1)

    initial = policy._module._boundary.initial_state
    state = (batch[Columns.STATE_IN][key][rows].to(x.dtype) for key, x in initial.items())
    states = {f"state_in_{i}": x for i, x in enumerate(state)}
    return _train_batch(map_leaves(flat, columns) | states | {Columns.SEQ_LENS: lengths})


class CustomLoss:
    """Calls a model's `custom_loss` without padding, which its means would count.

    So sequences of each length get a call of their own, and the results are combined.
    """

    def __init__(self, policy: TorchPolicy) -> None:
        self._policy = policy
        #: Whether its term is a sum over the steps, and not a mean. None until that matters.
        self._is_sum: bool | None = None

    def __call__(
        self, losses: list[Tensor], batch: Batch, whole: TrainBatch
    ) -> Iterator[tuple[float, list[Tensor]]]:
        """For each call its share of the steps, and what it adds to each loss."""
        lengths = batch[Columns.LOSS_MASK].sum(-1)
        if not self._policy.is_recurrent() or len(whole[Columns.SEQ_LENS].unique()) == 1:
            yield 1.0, self._terms(losses, whole)
            return
        groups = [(lengths == n).nonzero().flatten() for n in lengths.unique() if n]
        if self._is_sum is None:
            terms_of = (self._alone(losses, batch, groups[-1].repeat(n)) for n in (1, 2))
            once, twice = (torch.stack(terms).sum().item() for terms in terms_of)
            self._is_sum = abs(twice) > 1.5 * abs(once) if once else None
        for rows in groups:
            share = float(lengths[rows].sum() / lengths.sum())
            terms = self._alone(losses, batch, rows)
            yield share, terms if self._is_sum else [share * term for term in terms]

    def _alone(self, losses: list[Tensor], batch: Batch, rows: Tensor) -> list[Tensor]:
        model, part = self._policy.model, old_train_batch(self._policy, batch, rows)
        model(part)
        with contextlib.suppress(NotImplementedError):
            model.value_function()  # It may leave attributes too.
        return self._terms(losses, part)

    def _terms(self, losses: list[Tensor], batch: TrainBatch) -> list[Tensor]:
        policy = self._policy
        given = [loss.clone() for loss in losses]  # It may add to them in place.
        changed = as_list(type(policy._module).custom_loss(policy.model, given, batch))
        changed = [new.reshape(()) for new in changed]
        return [
            new - old for new, old in zip(changed, [*losses, *[0] * len(changed)], strict=False)
        ]


def as_one(losses: Sequence[Tensor], optimizers: Sequence[torch.optim.Optimizer]) -> Tensor:
    """The sum, with the gradients that a backward pass for each optimizer in turn had left."""
    if len(losses) != len(optimizers):
        raise ValueError(f"There are {len(losses)} losses for {len(optimizers)} optimizers.")
    total = sum(losses[1:], losses[0])
    for number, optimizer in enumerate(optimizers[1:], start=1):
        # Each pass began by clearing the gradients of its own optimizer.
        own = [p for group in optimizer.param_groups for p in group["params"] if p.requires_grad]
        earlier = sum(losses[1:number], losses[0])
        found = torch.autograd.grad(earlier, own, retain_graph=True, materialize_grads=True)
        total = total - sum((g * (p - p.detach())).sum() for g, p in zip(found, own, strict=True))
    return total
