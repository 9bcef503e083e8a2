"""Checks observations against their space, and names the part that does not fit."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmodule_rnn._util.spaces import CATEGORICAL, NESTED, category_counts, children, place_name


class ObservationReader:
    """Turns an observation into its leaves, in the order of `leaf_spaces`."""

    def __init__(
        self, space: spaces.Space, place: str = "obs", ignored: Collection[str] = ()
    ) -> None:
        self.space: Any = space
        self.place, self.ignored = place, ignored
        self.is_nested = isinstance(space, NESTED)
        self.children = {
            k: ObservationReader(s, place_name(place, (k,))) for k, s in children(space)
        }
        self.is_float = space.dtype is not None and space.dtype.kind == "f"
        self.choices = _choices(space)

    def one(self, obs: object) -> list[np.ndarray]:
        """The leaves of a single observation, as a batch of one."""
        return [leaf[None] for leaf in self._read(obs, 0)]

    def many(self, batch: object) -> list[np.ndarray]:
        """The leaves of a list of observations, or of one whose arrays have a batch axis."""
        if isinstance(batch, list):
            if not batch:
                raise ValueError("The batch has no observations.")
            return [np.concatenate(rows) for rows in zip(*map(self.one, batch), strict=True)]
        leaves = self._read(batch, 1)
        if len(sizes := {len(leaf) for leaf in leaves}) > 1:
            raise ValueError(f"The parts of the batch differ in their length: {sorted(sizes)}.")
        return leaves

    def _read(self, value: object, batch_axes: int) -> list[np.ndarray]:
        if not self.is_nested:
            return [self._leaf(value, batch_axes)]
        if isinstance(self.space, spaces.Dict):
            if not isinstance(value, Mapping):
                raise self._misfit(f"is {_kind(value)}", f"a dict of {list(self.children)}", value)
            if value.keys() != self.children.keys() != value.keys() - self.ignored:
                missing = [key for key in self.children if key not in value]
                unknown = [key for key in value if key not in (*self.children, *self.ignored)]
                fault = f"lacks {missing}" if missing else f"has the extra keys {unknown}"
                raise self._misfit(fault, f"the keys {list(self.children)}")
        elif not isinstance(value, (Sequence, np.ndarray)) or len(value) != len(self.children):
            raise self._misfit(f"is {_kind(value)}", f"a tuple of {len(self.children)}", value)
        return [x for k, child in self.children.items() for x in child._read(value[k], batch_axes)]

    def _leaf(self, value: object, batch_axes: int) -> np.ndarray:
        space = self.space
        try:
            given = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            given = np.asarray(None)
        if given.dtype.kind not in "biuf":
            raise self._misfit(f"is {_kind(value)}", f"numbers that fit {space}", value)
        if given.shape[batch_axes:] != space.shape or given.ndim < batch_axes:
            wanted = f"a batch axis and then {space.shape}" if batch_axes else f"{space.shape}"
            if not batch_axes and given.shape[1:] == space.shape:
                wanted += " (for a batch, use `act_batch`)"
            raise self._misfit(f"has the shape {given.shape}", wanted)
        if given.dtype.kind == "f" and np.count_nonzero(np.isnan(given)):
            raise self._misfit("holds NaN", "numbers")
        # Always a copy: envs reuse their arrays, and models edit their inputs.
        array = given.astype(space.dtype, order="C")
        if not self.is_float and given.dtype != space.dtype and (array != given).any():
            raise self._misfit(f"holds {given[array != given].flat[0]}", f"{space.dtype} values")
        if self.choices is not None:
            outside = (array < self.choices[0]) | (array > self.choices[1])
            if np.count_nonzero(outside):
                raise self._misfit(f"holds {array[outside].flat[0]}", f"a value of {space}")
        return array

    def _misfit(self, fault: str, wanted: str, value: object = None) -> ValueError:
        message = f"{self.place} {fault}, but the policy takes {wanted}."
        if isinstance(value, tuple) and len(value) == 2 and isinstance(value[1], dict):
            message += " `env.reset()` returns `(obs, info)`: pass only the first."
        return ValueError(message)


def _choices(space: spaces.Space) -> tuple[Any, Any] | None:
    """The lowest and highest value. A Box's bounds are left out, as envs often exceed them."""
    if isinstance(space, CATEGORICAL):
        return space.start, category_counts(space) - 1 + space.start
    return (0, 1) if isinstance(space, spaces.MultiBinary) else None


def _kind(value: object) -> str:
    name = type(value).__name__
    return f"a {name} of {len(value)}" if isinstance(value, (tuple, list)) else f"of type {name}"
