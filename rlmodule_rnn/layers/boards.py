"""Encoders for images, boards and grids. Checkpoints name these classes by their path."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn.layers.encoders import ConvFilters, Image

_MOST_IDS = 100_000


def _is_first(channel_axis: int | None, space: spaces.Space, owner: str) -> bool:
    rank = len(space.shape or ())
    if rank not in (2, 3):
        raise ValueError(f"{owner} takes an array of two or three axes, not {space}.")
    if rank == 3 and channel_axis not in (0, -1, 2):
        raise ValueError(
            f"{owner} must be told where the channels of {space.shape} are: "
            f"`functools.partial({owner}, channel_axis=-1)` if last, or 0 if first."
        )
    return rank == 3 and channel_axis == 0


class Convolution(nn.Module):
    """Convolutions over the height and the width of a Box.

    Args:
        channel_axis: 0 or -1. A Box of two axes needs none.
        filters: `[channels, kernel, stride]` of each layer. By default a large image is halved
            until it is six pixels across, and a board of up to 20 keeps its size.
    """

    def __init__(
        self, space: Any, channel_axis: int | None = None, filters: ConvFilters | None = None
    ) -> None:
        super().__init__()
        is_first = _is_first(channel_axis, space, "Convolution")
        is_board = max(space.shape[is_first:][:2]) <= 20
        is_pixels = isinstance(space, spaces.Box) and space.dtype == np.uint8
        box = space if is_pixels else spaces.Box(-1, 1, space.shape)
        self.image = Image(box, filters or [[32, 3, 1]] * 2 * is_board, is_first)

    def forward(self, x: Tensor) -> Tensor:
        return self.image(x, next(self.parameters()).dtype)


class GridEmbedding(nn.Module):
    """Learns a vector for each id in a grid of whole numbers, such as tiles or pieces.

    Args:
        channel_axis: 0 or -1, where each cell has several ids. Each has a table of its own.
        size: The width of a cell's vector.
        filters: Convolutions to apply after that. By default there are none.
    """

    offsets: Tensor

    def __init__(
        self,
        space: Any,
        channel_axis: int | None = None,
        size: int = 8,
        filters: ConvFilters | None = None,
    ) -> None:
        super().__init__()
        self.is_first, self.rank = _is_first(channel_axis, space, "GridEmbedding"), len(space.shape)
        if isinstance(space, spaces.MultiDiscrete):
            low, high = space.start.min(), (space.start + space.nvec - 1).max()
        else:
            low, high = np.min(getattr(space, "low", 0)), np.max(getattr(space, "high", 1))
        if not float(high) - float(low) < _MOST_IDS:
            raise ValueError(f"GridEmbedding needs bounds at most {_MOST_IDS} apart, not {space}.")
        self.first_id, self.ids = int(low), int(high) - int(low) + 1
        channels = 1 if self.rank == 2 else space.shape[0 if self.is_first else -1]
        self.register_buffer("offsets", torch.arange(channels) * self.ids, persistent=False)
        self.table = nn.Embedding(channels * self.ids, size)
        nn.init.normal_(self.table.weight, std=channels**-0.5)
        cells = spaces.Box(-1, 1, (*space.shape[self.is_first :][:2], size))
        self.image = Image(cells, filters, channels_first=False) if filters else None

    def forward(self, x: Tensor) -> Tensor:
        x = x[..., None] if self.rank == 2 else x.permute(0, 2, 3, 1) if self.is_first else x
        # Zero padding may be outside the space.
        ids = (x.long() - self.first_id).clamp(0, self.ids - 1)
        cells = self.table(ids + self.offsets).sum(-2)
        return self.image(cells, cells.dtype) if self.image else cells.flatten(1)
