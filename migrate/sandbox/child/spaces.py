"""Walks and describes the spaces of gym and gymnasium alike, in their own order of keys."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable
from functools import reduce
from operator import getitem
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from gymnasium import Space

_NESTED = ("Dict", "Tuple")
#: What defines each kind of leaf.
_FIELDS = {
    "Box": ("low", "high"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("n",),
}


def kind_of(space: Space) -> str:
    """The name of a space's standard class, be it gym's or gymnasium's."""
    for cls in type(space).__mro__:
        if cls.__name__ in (*_FIELDS, *_NESTED):
            return cls.__name__
    return type(space).__name__


def children(space: Any) -> list[tuple[Any, Any]]:
    """(key or position, space) in the space's own order; empty for a leaf."""
    if kind_of(space) == "Dict":
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if kind_of(space) == "Tuple" else []


def map_space(function: Callable[..., object], space: Space, path: tuple[Any, ...] = ()) -> Any:
    """`function(leaf, path)` for each leaf, in OrderedDicts and tuples that mirror `space`."""
    if kind_of(space) not in _NESTED:
        return function(space, path)
    parts = OrderedDict((k, map_space(function, s, (*path, k))) for k, s in children(space))
    return parts if kind_of(space) == "Dict" else tuple(parts.values())


def leaves(space: Space) -> dict[tuple[Any, ...], Any]:
    """By the keys that lead to them."""
    found: dict[tuple[Any, ...], Any] = {}
    map_space(lambda leaf, path: found.setdefault(path, leaf), space)
    return found


def to_arrays(space: Space, value: Any) -> list[np.ndarray]:
    """A copy of each leaf of an observation or action."""
    return [
        np.array(reduce(getitem, path, value), dtype=leaf.dtype).reshape(leaf.shape)
        for path, leaf in leaves(space).items()
    ]


def from_arrays(space: Space, arrays: Iterable[np.ndarray]) -> Any:
    copies = map(np.array, arrays)
    return map_space(
        lambda leaf, _: next(copies)[()] if kind_of(leaf) == "Discrete" else next(copies), space
    )


def encode_space(space: Space) -> dict[str, Any]:
    kind = kind_of(space)
    if kind in _NESTED:
        return {"kind": kind, "children": [[key, encode_space(s)] for key, s in children(space)]}
    if kind not in _FIELDS:
        raise ValueError(f"A port cannot take the space {kind}.")
    return {"kind": kind, **{name: getattr(space, name, 0) for name in _FIELDS[kind]}}


def decode_space(entry: dict[str, Any], spaces: ModuleType) -> Space:
    """`spaces` is gym's or gymnasium's module."""
    kind = entry["kind"]
    if kind == "Dict":
        return spaces.Dict([(key, decode_space(s, spaces)) for key, s in entry["children"]])
    if kind == "Tuple":
        return spaces.Tuple([decode_space(s, spaces) for _, s in entry["children"]])
    if kind == "Box":
        return spaces.Box(entry["low"], entry["high"], entry["low"].shape, entry["low"].dtype)
    if kind == "MultiDiscrete":
        start = entry["start"] + np.zeros_like(entry["nvec"])
        # Old gyms have no `start`.
        return spaces.MultiDiscrete(entry["nvec"], **({"start": start} if start.any() else {}))
    if kind == "Discrete":
        return spaces.Discrete(entry["n"], **({"start": entry["start"]} if entry["start"] else {}))
    return spaces.MultiBinary(entry["n"])


def decode_spaces(entries: Iterable[dict[str, Any]], spaces: ModuleType) -> tuple[Space, Space]:
    obs_space, action_space = (decode_space(entry, spaces) for entry in entries)
    return obs_space, action_space


def describe_space(space: Space) -> str:
    """Short enough for a report: without bounds."""
    kind = kind_of(space)
    if kind == "Dict":
        return "Dict(" + ", ".join(f"{k}: {describe_space(s)}" for k, s in children(space)) + ")"
    if kind == "Tuple":
        return "Tuple(" + ", ".join(describe_space(s) for _, s in children(space)) + ")"
    if kind == "Box":
        dtype = "" if space.dtype == np.float32 else f", {space.dtype}"
        return f"Box({space.shape}{dtype})"
    return str(space)
