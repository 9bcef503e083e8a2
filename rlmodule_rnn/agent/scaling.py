"""The observation filters with their statistics fixed, on batches of tensors."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor

from rlmodule_rnn._util.spaces import nest_values
from rlmodule_rnn._util.statistics import Moments
from rlmodule_rnn.connectors.filters import CLIP
from rlmodule_rnn.ported.preprocessing import preprocess


def _tensors(moments: Moments) -> tuple[Tensor, Tensor]:
    return (
        torch.tensor(moments.mean, dtype=torch.float64),
        torch.tensor(moments.scale, dtype=torch.float64),
    )


class Scaling:
    """No filter. `space` is that of the observations which go in."""

    def __init__(self, space: spaces.Space) -> None:
        self.space = space

    def __call__(self, leaves: list[Tensor]) -> list[Tensor]:
        return leaves


class LeafScaling(Scaling):
    """`normalize_observations`."""

    def __init__(self, space: spaces.Space, by_leaf: Mapping[int, Moments]) -> None:
        super().__init__(space)
        self.by_leaf = {i: _tensors(moments) for i, moments in by_leaf.items()}

    def __call__(self, leaves: list[Tensor]) -> list[Tensor]:
        leaves = list(leaves)
        for i, (mean, scale) in self.by_leaf.items():
            leaves[i] = ((leaves[i].double() - mean) / scale).clamp(-CLIP, CLIP).float()
        return leaves


class FlatScaling(Scaling):
    """The old stack's `MeanStdFilter`, for a module that was built on its flat output."""

    def __init__(self, flat_space: Any, moments: Moments) -> None:
        super().__init__(getattr(flat_space, "original_space", flat_space))
        self.mean, self.scale = _tensors(moments)

    def __call__(self, leaves: list[Tensor]) -> list[Tensor]:
        flat = preprocess(nest_values(self.space, leaves), self.space)
        return [((flat.double() - self.mean) / self.scale).to(flat.dtype)]
