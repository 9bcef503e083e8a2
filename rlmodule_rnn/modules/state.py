"""Lays the cores' states side by side in one vector.

RLlib unbatches, stores and batches each array of a state for each env at each step, which takes
longer than the cores do.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import tree
from torch import Tensor

from rlmodule_rnn._util.spaces import value_at

_FLOATS = "memory"


class _Slot:
    """Where one array of a core's state is kept."""

    def __init__(self, path: tuple[Any, ...], initial: Tensor, start: int) -> None:
        self.path, self.key, self.shape = path, ".".join(map(str, path)), (-1, *initial.shape)
        #: 0 for what is no float, or empty, and so keeps an entry of its own.
        self.width = initial.numel() if initial.is_floating_point() else 0
        self.place = slice(None), slice(start, start + self.width)


def _read(nest: object, state: Mapping[str, Any]) -> Any:
    """The arrays in place of a nest's slots."""
    if type(nest) is _Slot:
        return state[_FLOATS][nest.place].reshape(nest.shape) if nest.width else state[nest.key]
    if type(nest) is dict:
        return {key: _read(part, state) for key, part in nest.items()}
    return tree.map_structure(lambda slot: _read(slot, state), nest)


class StateLayout:
    """Converts both ways, for tensors or NumPy arrays with a batch axis."""

    def __init__(self, initial: Mapping[str, Any]) -> None:
        self._slots: list[_Slot] = []
        self._width = 0
        for path, x in tree.flatten_with_path(initial):
            self._slots.append(_Slot(path, x, start=self._width))
            self._width += self._slots[-1].width
        self._nest = tree.unflatten_as(initial, self._slots)

    def zeros(self) -> dict[str, Tensor]:
        """One row, for cores whose states are all floats."""
        return {_FLOATS: torch.zeros(self._width)}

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
        return _read(self._nest, state)

    def pack(self, states: Mapping[str, Any]) -> dict[str, Any]:
        packed: dict[str, Any] = {}
        floats = []
        for slot in self._slots:
            x = value_at(states, slot.path)
            if slot.width:
                floats.append(x.reshape(-1, slot.width))
            else:
                packed[slot.key] = x
        if floats and isinstance(floats[0], Tensor):
            # NumPy, in which RLlib stores it, has no bfloat16.
            packed[_FLOATS] = torch.cat([x.float() for x in floats], dim=1)
        elif floats:
            packed[_FLOATS] = np.concatenate(floats, axis=1)
        return packed
