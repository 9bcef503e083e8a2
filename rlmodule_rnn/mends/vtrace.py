"""V-trace (Espeholt et al., 2018) on a train batch that has bootstrap steps.

RLlib's takes a bootstrap step for a last step with no reward after it. So each piece of an episode
that was cut or truncated is trained toward a value of zero at its end.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import Columns
from torch import Tensor

from rlmodule_rnn._util.vtrace import corrections
from rlmodule_rnn.mends.advantages import Tensors, without_padding


class VTrace(NamedTuple):
    #: In the batch's shape, the steps to train on. The others have one entry for each of them.
    steps: Tensor
    value_targets: Tensor
    advantages: Tensor


@torch.no_grad()
def vtrace(batch: Tensors, logp: Tensor, values: Tensor, config: AlgorithmConfig) -> VTrace:
    """`logp` is that of the batch's actions under the policy to evaluate.

    Steps must be in their order. A trace ends with its row, as it did on the old stack.
    """
    kept = without_padding(batch)
    goes_on = torch.ones_like(kept)
    goes_on[..., -1] = False
    counts, ends = batch[Columns.LOSS_MASK][kept].bool(), batch[Columns.TERMINATEDS][kept].bool()
    counts[-1] &= ends[-1]  # A minibatch may stop short of the value that follows.
    values, rewards, goes_on = values[kept].float(), batch[Columns.REWARDS][kept], goes_on[kept]
    ratios = torch.where(counts, (logp - batch[Columns.ACTION_LOGP])[kept].exp(), 0)
    discounts = config.gamma * ~ends
    errors = rewards + discounts * values.roll(-1) - values
    errors = torch.where(counts, errors, 0).float()

    limits = config.vtrace_clip_rho_threshold, config.vtrace_clip_pg_rho_threshold
    gaps, advantages = corrections(errors, ratios, discounts * goes_on, limits)
    steps = kept.masked_scatter(kept, counts)
    return VTrace(steps, (values + gaps)[counts], advantages[counts])
