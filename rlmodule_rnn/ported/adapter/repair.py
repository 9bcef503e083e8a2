"""Keeps steps on which no action is legal from spoiling the gradients."""

from __future__ import annotations

import warnings
from dataclasses import replace

import torch
import tree
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn.modules.base import BaseModule, Batch
from rlmodule_rnn.ported.adapter.unroll import Sequences, Unroll, Unrolled


def repair(
    model: BaseModule, batch: Batch, unroll: Unroll, inputs: Sequences, outputs: Unrolled
) -> Unrolled:
    """Deal with steps on which no action is legal, or which gave NaN.

    The new stack runs the model on an episode's final observation, whose mask may be all
    zeros. No loss is taken there, but one NaN in the graph spoils every gradient.
    """
    name, (rows, steps) = type(model).__name__, inputs.shape
    if Columns.LOSS_MASK in batch:
        trained = batch[Columns.LOSS_MASK].bool().reshape(rows, -1)[:, :steps]
        if trained.any():
            outputs = _rerun_without(model, unroll, inputs, outputs, trained)
        if _is_nan(outputs)[trained].any():
            raise ValueError(
                f"{name} gave NaN on a step that is trained on. Look for NaN in the "
                "observations or the weights, and for a mask that allows no action."
            )
    elif _is_nan(outputs).any():
        if not all(parameter.isfinite().all() for parameter in model.parameters()):
            raise ValueError(f"{name} has NaN or infinite weights: training diverged.")
        warnings.warn(
            f"{name} gave NaN, so its action is random. That is harmless on an episode's "
            "final observation; training on any other such step raises an error.",
            stacklevel=2,
        )
        if torch.is_grad_enabled() and not unusable(outputs).all():
            outputs = _rerun_without(model, unroll, inputs, outputs, ~unusable(outputs))
    logits = outputs.logits.masked_fill(unusable(outputs)[..., None], 0.0)
    values = None if outputs.values is None else outputs.values.nan_to_num(0.0, 0.0, 0.0)
    return replace(outputs, logits=logits, values=values, embeddings=None)


def _is_nan(outputs: Unrolled) -> Tensor:
    nan = outputs.logits.isnan().any(-1)
    return nan if outputs.values is None else nan | ~outputs.values.isfinite()


def unusable(outputs: Unrolled) -> Tensor:
    # The largest logit is NaN if any is, and -inf if no action is legal.
    bad = ~(outputs.logits.detach().amax(-1) > -torch.inf)
    return bad if outputs.values is None else bad | ~outputs.values.isfinite()


def _rerun_without(
    model: BaseModule, unroll: Unroll, inputs: Sequences, outputs: Unrolled, trained: Tensor
) -> Unrolled:
    """Run again with a trained step standing in for each unusable one that is not trained on."""
    spoiled = unusable(outputs) & ~trained
    if not spoiled.any():
        return outputs
    donor = tuple(trained.nonzero()[0])

    def swap(column: Tensor) -> Tensor:
        column = column.clone()
        column[spoiled] = column[donor].clone()
        return column

    swapped = replace(inputs, columns=tree.map_structure(swap, inputs.columns))
    again = unroll(model, swapped, outputs.values is not None)
    if outputs.values is None or again.values is None:
        return again
    # A truncated episode bootstraps from the value of its true final observation.
    keep = spoiled & outputs.values.isfinite()
    return replace(again, values=torch.where(keep, outputs.values.detach(), again.values))
