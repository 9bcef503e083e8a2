"""Any observation space, with any leading axes, to one feature vector."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.spaces import CATEGORICAL, one_hot

#: `[channels, kernel, stride]` of each layer. A kernel or stride is one size or two.
ConvFilters = Sequence[Sequence[int | Sequence[int]]]

#: From this many numbers on, a Box is centred on its own mean.
_WIDE = 256
_SMALLEST_IMAGE = 8


def _image_shape(leaf: spaces.Space) -> tuple[int, int, int, bool]:
    """Height, width, channels, and whether the channels come first."""
    shape: Any = (*(leaf.shape or ()), 1)[:3]
    channels_first = len(leaf.shape or ()) == 3 and shape[0] < min(shape[1:]) and shape[2] > 4
    height, width, channels = (*shape[1:], shape[0]) if channels_first else shape
    return height, width, channels, channels_first


def is_image(leaf: spaces.Space, filters: ConvFilters | None) -> bool:
    if not isinstance(leaf, spaces.Box) or len(leaf.shape) not in (2, 3):
        return False
    if filters and len(leaf.shape) == 3:
        return True
    return leaf.dtype == np.uint8 and min(_image_shape(leaf)[:2]) >= _SMALLEST_IMAGE


def _compress(x: Tensor) -> Tensor:
    """Nearly the identity below 1, and logarithmic above, so raw counts drown nothing out."""
    return torch.asinh(x)


class OneHot(nn.Module):
    def __init__(self, space: spaces.Discrete | spaces.MultiDiscrete) -> None:
        super().__init__()
        self.space, self.size = space, int(spaces.flatdim(space))

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        return one_hot(self.space, x).to(dtype)


class Numbers(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.rank, self.count = len(shape), math.prod(shape)
        self.size = self.count + (self.count >= _WIDE)

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        if self.rank != 1:
            x = x.reshape(*x.shape[: x.ndim - self.rank], self.count)
        x = _compress(x.float())
        if self.count >= _WIDE:
            # Thousands of inputs of one sign move a unit all the same way at each update, until
            # it no longer depends on any of them.
            mean = x.mean(-1, keepdim=True)
            x = torch.cat([_compress(x - mean), mean], dim=-1)
        return x if x.dtype == dtype else x.to(dtype)


class _Image(nn.Module):
    def __init__(self, space: spaces.Box, filters: Sequence[Any] | None) -> None:
        super().__init__()
        height, width, channels, self.channels_first = _image_shape(space)
        self.rank, self.shape = len(space.shape), (*space.shape, 1)[:3]
        self.scale = float(max(space.high.max(), 1)) if space.dtype == np.uint8 else None
        self.layers = nn.Sequential()
        example = torch.zeros(1, channels, height, width)
        for out_channels, kernel, stride in filters or _default_filters(max(height, width)):
            kernel, stride = (tuple(np.broadcast_to(v, 2).tolist()) for v in (kernel, stride))
            padding = (kernel[0] // 2, kernel[1] // 2)
            conv = nn.Conv2d(channels, out_channels, kernel, stride, padding)
            nn.init.kaiming_normal_(conv.weight, nonlinearity="relu")
            self.layers.extend([conv, nn.ReLU()])
            channels = out_channels
        self.size = self.layers(example).numel()

    def forward(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        leading = x.shape[: x.ndim - self.rank]
        images = x.reshape(-1, *self.shape).float()
        images = images * (2 / self.scale) - 1 if self.scale else _compress(images)
        images = images if self.channels_first else images.permute(0, 3, 1, 2)
        return self.layers(images.to(dtype)).reshape(*leading, self.size)


def _default_filters(side: int) -> list[tuple[int, int, int]]:
    """Halve the image until it is at most six pixels across."""
    depth = max(1, math.ceil(math.log2(side / 6)))
    return [(min(16 << i, 64), 3, 2) for i in range(depth)]


def _part_for(leaf: spaces.Space, filters: ConvFilters | None) -> OneHot | Numbers | _Image:
    if isinstance(leaf, CATEGORICAL):
        return OneHot(leaf)
    if isinstance(leaf, spaces.Box) and is_image(leaf, filters):
        return _Image(leaf, filters)
    if isinstance(leaf, (spaces.Box, spaces.MultiBinary)):
        return Numbers(leaf.shape)
    raise ValueError(
        f"There is no encoder for the space {leaf}. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, alone or in a Dict or Tuple; pad what varies in length."
    )


class Encoder(nn.Module):
    """Encodes each leaf, joins them, and applies the dense layers."""

    def __init__(
        self,
        leaves: Sequence[spaces.Space],
        hiddens: Sequence[int],
        activation: type[nn.Module],
        filters: ConvFilters | None,
    ) -> None:
        super().__init__()
        parts = [_part_for(leaf, filters) for leaf in leaves]
        self.parts = nn.ModuleList(parts)
        widths = [sum(part.size for part in parts), *map(int, hiddens)]
        self.size = widths[-1]
        # Smaller inputs under larger weights: the same function, which Adam then moves gently.
        self.gain = min(1.0, math.sqrt(_WIDE / widths[0]))
        self.dense = nn.Sequential()
        for i, (n_in, n_out) in enumerate(pairwise(widths)):
            linear = nn.Linear(n_in, n_out)
            self.dense.append(linear)
            if i == 0:
                with torch.no_grad():
                    linear.weight /= self.gain
                if n_out >= 8:
                    # Whatever the input's scale, the core gets values that its gates can use.
                    self.dense.append(nn.LayerNorm(n_out, elementwise_affine=False))
            self.dense.append(activation())

    def forward(self, values: Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        parts = [part(x, dtype) for part, x in zip(self.parts, values, strict=True)]
        joined = torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
        return self.dense(joined * self.gain if self.gain < 1 else joined)
