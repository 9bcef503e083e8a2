"""Any observation space, with any leading axes, to one feature vector."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.spaces import CATEGORICAL, leaf_spaces, nest_values, one_hot

#: `[channels, kernel, stride]` of each layer. A kernel or stride is one size or two.
ConvFilters = Sequence[Sequence[int | Sequence[int]]]

#: From this many numbers on, a Box is centred on its own mean.
_WIDE = 256
_SMALLEST_IMAGE = 8
_MOST_COLOURS = 4


def _image_shape(
    leaf: spaces.Space, channels_first: bool | None = None
) -> tuple[int, int, int, bool]:
    """Height, width, channels, and whether the channels come first."""
    shape: Any = (*(leaf.shape or ()), 1)[:3]
    if channels_first is None:
        channels_first = (
            len(leaf.shape or ()) == 3 and shape[0] < min(shape[1:]) and shape[2] > _MOST_COLOURS
        )
    height, width, channels = (*shape[1:], shape[0]) if channels_first else shape
    return height, width, channels, channels_first


def has_unclear_axes(leaf: spaces.Space) -> bool:
    """For an image: whether its channels could as well be at the other end."""
    if len(shape := leaf.shape or ()) != 3:
        return False
    channels, *sides = shape if _image_shape(leaf)[3] else shape[::-1]
    is_thin = channels == 1 or channels <= _MOST_COLOURS < min(sides)
    return not (is_thin or sides[0] == sides[1] != channels)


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


class Image(nn.Module):
    def __init__(
        self, space: spaces.Box, filters: Sequence[Any] | None, channels_first: bool | None = None
    ) -> None:
        super().__init__()
        height, width, channels, self.channels_first = _image_shape(space, channels_first)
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


class OwnPart(NamedTuple):
    """A part of the observation that has an encoder of its own."""

    place: str
    space: spaces.Space
    build: Callable[[Any], nn.Module]


class _Own(nn.Module):
    """Gives the user's encoder rows without a time axis, in the types of its space."""

    def __init__(self, part: OwnPart) -> None:
        super().__init__()
        self.space, self.leaves = part.space, leaf_spaces(part.space)
        about = f"The encoder of {part.place}"
        if not all(map(is_array, self.leaves)):
            raise ValueError(f"{about} cannot be given {part.space}. Drop that part with None.")
        self.encoder = part.build(part.space)
        if not isinstance(self.encoder, nn.Module):
            raise ValueError(f"{about} must be an nn.Module, not {self.encoder!r}.")
        self._types = [torch.from_numpy(np.zeros(0, leaf.dtype)).dtype for leaf in self.leaves]
        zeros = [torch.zeros(2, *leaf.shape) for leaf in self.leaves]
        try:
            with torch.no_grad():
                found = self.encoder.eval()(self._raw(zeros, 1, torch.float32))
        except Exception as error:
            raise ValueError(
                f"{about} fails on two rows of zeros of {part.space}: {error!r}"
            ) from error
        self.encoder.train()
        if not isinstance(found, Tensor) or found.ndim != 2 or len(found) != 2:
            shown = tuple(found.shape) if isinstance(found, Tensor) else type(found).__name__
            raise ValueError(f"{about} returned {shown} for 2 rows. It must return [N, features].")
        self.size = found.shape[1]

    def _raw(self, values: Sequence[Tensor], leading_axes: int, dtype: torch.dtype) -> Any:
        rows = (x.flatten(0, leading_axes - 1) for x in values)
        types = (dtype if own.is_floating_point else own for own in self._types)
        # Copies, since the encoder may edit them in place and the critic reads them too.
        return nest_values(self.space, map(partial(Tensor.to, copy=True), rows, types))

    def forward(self, values: Tensor | Sequence[Tensor], dtype: torch.dtype) -> Tensor:
        values = [values] if isinstance(values, Tensor) else values
        leading = values[0].shape[: values[0].ndim - len(self.leaves[0].shape)]
        features = self.encoder(self._raw(values, len(leading), dtype))
        return features.to(dtype).reshape(*leading, self.size)


def is_array(leaf: spaces.Space) -> bool:
    return isinstance(leaf, (spaces.Box, spaces.MultiBinary, *CATEGORICAL))


def _part_for(leaf: spaces.Space | OwnPart, filters: ConvFilters | None) -> Any:
    if isinstance(leaf, OwnPart):
        return _Own(leaf)
    if isinstance(leaf, CATEGORICAL):
        return OneHot(leaf)
    if isinstance(leaf, spaces.Box) and is_image(leaf, filters):
        return Image(leaf, filters)
    if isinstance(leaf, (spaces.Box, spaces.MultiBinary)):
        return Numbers(leaf.shape)
    raise ValueError(
        f"There is no encoder for the space {leaf}. Use Box, Discrete, MultiDiscrete or "
        "MultiBinary, alone or in a Dict or Tuple; pad what varies in length, or drop its key "
        "with `encoder={key: None}`."
    )


class Encoder(nn.Module):
    """Encodes each leaf, joins them, and applies the dense layers."""

    def __init__(
        self,
        leaves: Sequence[spaces.Space | OwnPart],
        hiddens: Sequence[int],
        activation: type[nn.Module],
        filters: ConvFilters | None,
    ) -> None:
        super().__init__()
        parts = [_part_for(leaf, filters) for leaf in leaves]
        self.parts = nn.ModuleList(parts)
        #: How many leaves each part reads.
        self.counts = [len(part.leaves) if isinstance(part, _Own) else 1 for part in parts]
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

    def forward(self, values: Sequence[Any], dtype: torch.dtype) -> Tensor:
        if len(values) > len(self.parts):
            rest = iter(values)
            values = [list(islice(rest, n)) if n > 1 else next(rest) for n in self.counts]
        parts = [part(x, dtype) for part, x in zip(self.parts, values, strict=True)]
        joined = torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
        return self.dense(joined * self.gain if self.gain < 1 else joined)
