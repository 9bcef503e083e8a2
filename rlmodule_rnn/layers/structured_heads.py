"""Heads whose outputs depend on an earlier part of the action, or belong to rows of entities."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.layers.action_parts import ActionParts
from rlmodule_rnn.layers.entities import EntitySet, row_layers
from rlmodule_rnn.layers.heads import LOGIT_LIMIT, Head, HeadShape, PolicyHead

#: The width of a choice's vector, in which parts meet.
_WIDTH = 64
#: For padding. It is above a mask's value, so a mask that allows only padding is still obeyed.
ABSENT = -LOGIT_LIMIT


class _Pointer(nn.Module):
    def __init__(self, entities: EntitySet, shape: HeadShape) -> None:
        super().__init__()
        self.entities = entities
        self.keys, self.query = row_layers(entities.shape[1], _WIDTH), shape.build(_WIDTH)

    def forward(self, features: Tensor, keys: Tensor) -> Tensor:
        """`[..., queries, rows]`"""
        return (self.query(features) @ keys.transpose(-1, -2)).float() * _WIDTH**-0.5


class StructuredHead(Head):
    """The inputs of the action distribution, or with `dueling` a Q value for each row."""

    def __init__(
        self,
        parts: ActionParts,
        pointers: Mapping[int, EntitySet],
        shape: HeadShape,
        free_log_std: bool = False,
        dueling: bool = False,
    ) -> None:
        super().__init__()
        self.parts = parts
        self.leaves, self.choices, self.contexts = (
            nn.ModuleList(),
            nn.ParameterDict(),
            nn.ModuleDict(),
        )
        for i, leaf in enumerate(parts.leaves):
            own = shape._replace(inputs=_WIDTH) if i in parts.parents else shape
            is_free = free_log_std and isinstance(leaf, spaces.Box)
            self.leaves.append(
                _Pointer(pointers[i], own) if i in pointers else PolicyHead(leaf, own, is_free)
            )
            if (parent := parts.parents.get(i)) is not None:
                self.contexts[str(i)] = nn.Linear(shape.inputs, _WIDTH)
                if parent not in pointers:  # A row is known by what it holds, not by its place.
                    self.choices[str(i)] = nn.Parameter(torch.randn(parts.rows[i], _WIDTH) / 2)
        self.state_value = shape.build(1) if dueling else None

    @property
    def dtype(self) -> torch.dtype:
        return next(self.parameters()).dtype

    def of(self, features: Tensor, obs: Nest) -> Tensor:
        return self(features, obs)

    def forward(self, features: Tensor, obs: Nest) -> Tensor:
        keys: dict[int, Tensor] = {}
        present: dict[int, Tensor] = {}
        layers: Any = list(self.leaves)
        for i, layer in enumerate(layers):
            if isinstance(layer, _Pointer):
                rows, flags = layer.entities.read(obs, features.dtype)
                # A single step may come with a time axis that its features lack.
                keys[i] = layer.keys(rows.reshape(*features.shape[:-1], *layer.entities.shape))
                present[i] = flags.reshape(*features.shape[:-1], 1, -1)
        tables = []
        for i, layer in enumerate(layers):
            seen = features[..., None, :]
            if (parent := self.parts.parents.get(i)) is not None:
                chosen = keys[parent] if parent in keys else self.choices[str(i)]
                seen = (self.contexts[str(i)](seen) + chosen).relu()
            if i not in keys:
                tables.append(layer(seen).flatten(-2))
                continue
            scores = layer(seen, keys[i])
            if self.state_value is not None:
                mean = (scores * present[i]).sum(-1, True) / present[i].sum(-1, True).clamp(min=1)
                scores = self.state_value(seen).float() + scores - mean
            tables.append(scores.masked_fill(~present[i], ABSENT).flatten(-2))
        return torch.cat(tables, -1)
