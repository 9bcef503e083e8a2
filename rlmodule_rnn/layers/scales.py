"""Running scales of rewards and values, so that what is learned does not depend on their unit."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn

#: About how many of the latest value targets count. Returns change as the policy does.
_HORIZON = 50_000
#: The least spread, as a share of the size of the targets.
_LEAST_SPREAD = 0.01


class _Moments(nn.Module):
    """The count, the mean and the mean square. Before the first number, the scale is 0."""

    moments: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("moments", torch.zeros(3, dtype=torch.float64))

    def _add(self, x: Tensor, horizon: float) -> None:
        if x.numel():
            x, count = x.detach().double(), self.moments[0].item() + x.numel()
            share = min(x.numel() / min(count, horizon), 1.0)
            self.moments[1:].lerp_(
                torch.stack([x.mean(), x.square().mean()]).to(self.moments), share
            )
            self.moments[0] = count


class RewardScale(_Moments):
    """The size of a reward that is not zero, so that rare rewards do not become huge."""

    def add(self, rewards: Tensor) -> None:
        self._add(rewards[rewards != 0], math.inf)

    @property
    def size(self) -> float:
        return math.sqrt(self.moments[2].item())

    def forward(self, rewards: Tensor) -> Tensor:
        return rewards * (1 / size if (size := self.size) else 0.0)


class ValueScale(_Moments):
    """Called with a critic's outputs, it gives values in the unit of the rewards."""

    def add(self, targets: Tensor) -> None:
        self._add(targets, _HORIZON)

    @property
    def spread(self) -> float:
        _, mean, square = self.moments.tolist()
        return math.sqrt(max(square - mean * mean, _LEAST_SPREAD**2 * square))

    def forward(self, outputs: Tensor) -> Tensor:
        return outputs * self.spread + self.moments[1].item()

    def in_spreads(self, values: Tensor) -> Tensor:
        return values / (self.spread or 1.0)
