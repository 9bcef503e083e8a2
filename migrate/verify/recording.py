"""A recording on disk: one `.npz` of plain arrays, with a JSON entry that says what they are."""

from __future__ import annotations

import json
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
_INDEX = "index"
_ARRAY = "$array"


def save(path: str | Path, recording: dict[str, Any]) -> None:
    arrays: dict[str, Any] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        if not isinstance(value, np.ndarray) or value.dtype == object:
            raise TypeError(f"A recording cannot hold a {type(value).__name__}.")
        arrays[str(len(arrays))] = value
        return {_ARRAY: str(len(arrays) - 1)}

    index = json.dumps({"format": FORMAT, **recording}, default=set_aside)
    arrays[_INDEX] = np.frombuffer(index.encode(), np.uint8)
    with open(path, "wb") as file:
        np.savez(file, **arrays)


def load(path: str | Path) -> dict[str, Any]:
    with np.load(path, allow_pickle=False) as arrays:
        recording = json.loads(
            arrays[_INDEX].tobytes(),
            object_hook=lambda entry: arrays[entry[_ARRAY]] if _ARRAY in entry else entry,
        )
    if recording["format"] > FORMAT:
        raise ValueError(
            f"{path} has format {recording['format']}, from a newer rlmodule-rnn. Upgrade it."
        )
    return recording


def kind_of(space: Any) -> str:
    """The name of a space's standard class, be it gym's or gymnasium's."""
    for cls in type(space).__mro__:
        if cls.__name__ in ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple"):
            return cls.__name__
    return type(space).__name__


def children(space: Any) -> list[tuple[Any, Any]]:
    """(key or position, space) in the space's own order; empty for a leaf."""
    if kind_of(space) == "Dict":
        return list(space.spaces.items())
    return list(enumerate(space.spaces)) if kind_of(space) == "Tuple" else []


def leaves(space: Any, path: tuple[Any, ...] = ()) -> list[tuple[tuple[Any, ...], Any]]:
    if not children(space):
        return [(path, space)]
    return [leaf for key, child in children(space) for leaf in leaves(child, (*path, key))]


def to_arrays(space: Any, value: Any) -> list[np.ndarray]:
    """A copy of each leaf of an observation or action."""
    if children(space):
        return [x for key, child in children(space) for x in to_arrays(child, value[key])]
    return [np.array(value, dtype=space.dtype).reshape(space.shape)]


def from_arrays(space: Any, arrays: Any) -> Any:
    arrays = iter(arrays)
    if kind_of(space) == "Dict":
        return OrderedDict((key, from_arrays(child, arrays)) for key, child in children(space))
    if kind_of(space) == "Tuple":
        return tuple(from_arrays(child, arrays) for _, child in children(space))
    array = np.array(next(arrays))
    return array[()] if kind_of(space) == "Discrete" else array


def encode_space(space: Any) -> dict[str, Any]:
    kind = kind_of(space)
    if kind in ("Dict", "Tuple"):
        return {"kind": kind, "children": [[key, encode_space(s)] for key, s in children(space)]}
    fields = {
        "Box": ("low", "high"),
        "Discrete": ("n", "start"),
        "MultiDiscrete": ("nvec", "start"),
        "MultiBinary": ("n",),
    }
    if kind not in fields:
        raise ValueError(f"A port cannot take the space {kind}.")
    values = {name: getattr(space, name, 0) for name in fields[kind]}
    return {"kind": kind, **values}


def decode_space(entry: dict[str, Any], spaces: Any) -> Any:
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


def describe_space(space: Any) -> str:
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
