"""Sets of entities: rows in any order, of which some are only padding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import KeyPath, leaves_by_path, value_at


class EntitySet(NamedTuple):
    """Where the rows and their presence mask are. Without a mask all rows are present."""

    rows: KeyPath
    present: KeyPath | None
    shape: tuple[int, ...]

    @classmethod
    def of(cls, space: spaces.Space, place: str = "the observation") -> EntitySet:
        leaves = leaves_by_path(space)
        (rows, table), *others = sorted(leaves.items(), key=lambda x: -len(x[1].shape or ()))
        shape = table.shape or ()
        if len(shape) != 2 or [leaf.shape for _, leaf in others] not in ([], [shape[:1]]):
            raise ValueError(
                f"Entities are an array `[rows, features]`, and at most one presence mask "
                f"`[rows]` beside it. But {place} has {space}."
            )
        return cls(rows, others[0][0] if others else None, shape)

    def read(self, value: Nest, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The rows, with zeros for padding, and which are present."""
        rows = value_at(value, self.rows).float().asinh().to(dtype)
        if self.present is None:
            return rows, torch.ones_like(rows[..., 0], dtype=torch.bool)
        present = value_at(value, self.present) != 0
        return rows * present[..., None], present


def presence_key(space: spaces.Dict, key: str) -> str | None:
    return name if (name := f"{key}_mask") in space.spaces else None


def with_presence(space: spaces.Dict, key: str) -> spaces.Dict:
    """The part of an observation that holds the entities under `key`."""
    return spaces.Dict({name: space[name] for name in (key, presence_key(space, key)) if name})


def row_layers(features: int, size: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(features, size), nn.ReLU(), nn.Linear(size, size))


class Entities(nn.Module):
    """Encodes a set of rows, whatever their order and whatever the padding holds.

    Each row goes through the same layers. The result is their mean, their maximum and their number.
    Checkpoints name this class by its path.

    Args:
        size: The width of a row after those layers.
    """

    def __init__(self, space: spaces.Space, size: int = 64) -> None:
        super().__init__()
        self.set = EntitySet.of(space)
        self.layers = row_layers(self.set.shape[1], size).append(nn.ReLU())

    def forward(self, value: Tensor | Mapping[str, Any]) -> Tensor:
        rows, present = self.set.read(value, next(self.parameters()).dtype)
        encoded = self.layers(rows) * present[..., None]
        count = present.to(encoded.dtype).sum(-1, keepdim=True)
        mean = encoded.sum(-2) / count.clamp(min=1)
        return torch.cat([mean, encoded.amax(-2), count.log1p()], -1)
