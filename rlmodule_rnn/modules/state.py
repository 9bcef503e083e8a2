"""Lays the cores' states side by side in one vector.

RLlib unbatches, stores and batches each array of a state for each env at each step, which takes
longer than the cores do.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from typing import Any

import numpy as np
import torch
import tree
from torch import Tensor

from rlmodule_rnn.nests import map_leaves

_FLOATS = "memory"


@dataclass(frozen=True)
class _Slot:
    """Where one array of a core's state is kept."""

    path: tuple[Any, ...]
    shape: tuple[int, ...]
    #: None for what is no float, or empty, and so keeps an entry of its own.
    columns: slice | None

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))

    def read(self, state: Mapping[str, Any]) -> Any:
        if self.columns is None:
            return state[self.key]
        return state[_FLOATS][:, self.columns].reshape(-1, *self.shape)


class StateLayout:
    """Converts both ways, for tensors or NumPy arrays with a batch axis."""

    def __init__(self, initial: Mapping[str, Any]) -> None:
        self._slots: list[_Slot] = []
        self._width = 0
        for path, x in tree.flatten_with_path(initial):
            size = x.numel() if x.is_floating_point() else 0
            columns = slice(self._width, self._width + size) if size else None
            self._slots.append(_Slot(path, tuple(x.shape), columns))
            self._width += size
        self._nest = tree.unflatten_as(initial, self._slots)

    def __bool__(self) -> bool:
        return bool(self._slots)

    def unpack(self, state: Mapping[str, Any]) -> dict[str, Any]:
        # The ints are for a trace, in which sizes are tensors.
        shape = tuple(map(int, state[_FLOATS].shape[1:])) if _FLOATS in state else (0,)
        if shape != (self._width,):
            raise ValueError(
                f"The state must hold {_FLOATS!r} of shape [B, {self._width}]: the dict from "
                "`get_initial_state()` with a batch axis, then each step's `state_out`."
            )
        return map_leaves(lambda slot: slot.read(state), self._nest)

    def pack(self, states: Mapping[str, Any]) -> dict[str, Any]:
        packed: dict[str, Any] = {}
        floats = []
        for slot in self._slots:
            x: Any = reduce(getitem, slot.path, states)
            if slot.columns is None:
                packed[slot.key] = x
            else:
                floats.append(x.reshape(-1, math.prod(slot.shape)))
        if floats and isinstance(floats[0], Tensor):
            # NumPy, in which RLlib stores it, has no bfloat16.
            packed[_FLOATS] = torch.cat([x.float() for x in floats], dim=1)
        elif floats:
            packed[_FLOATS] = np.concatenate(floats, axis=1)
        return packed
