"""Recordings and model configs as plain data, which any Python and any Ray can read."""

from __future__ import annotations

import json
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from migrate.sandbox.child.spaces import decode_space, encode_space

FORMAT = 1
_INDEX = "index"
_ARRAY = "$array"
#: As the reader of checkpoints writes it, which the old Python cannot import.
ACTIVATION = "$activation"


def save(path: str | Path, recording: dict[str, Any]) -> None:
    """One `.npz` of plain arrays, with a JSON entry that says what they are."""
    arrays: dict[str, Any] = {}

    def set_aside(value: object) -> Any:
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


def tag(value: Any) -> Any:
    """Carries through JSON what a checkpoint's model config may hold and JSON cannot."""
    if isinstance(value, dict):
        if all(isinstance(key, str) for key in value):
            return {key: tag(item) for key, item in value.items()}
        return {"$items": [[tag(key), tag(item)] for key, item in value.items()]}
    if isinstance(value, (list, tuple, set)):
        items = [tag(item) for item in value]
        return items if isinstance(value, list) else {"$" + type(value).__name__: items}
    if isinstance(value, np.ndarray):
        return {"$ndarray": [value.tolist(), value.dtype.str]}
    if isinstance(value, np.generic):
        return value.item()
    is_space = hasattr(value, "sample") and not isinstance(value, type)
    return {"$space": tag(encode_space(value))} if is_space else value


def untag(value: object, spaces: ModuleType) -> Any:
    """`spaces` is gym's or gymnasium's module. Values without a tag stay as they are."""
    if type(value) is list or type(value) is tuple:
        return type(value)(untag(item, spaces) for item in value)
    if not isinstance(value, dict):
        return value
    result = {key: untag(item, spaces) for key, item in value.items()}
    makers: dict[str, Any] = {
        "$items": dict,
        "$tuple": tuple,
        "$set": set,
        "$ndarray": lambda pair: np.array(*pair),
        "$space": lambda entry: decode_space(entry, spaces),
        ACTIVATION: _activation,
    }
    for key, item in result.items():
        if key in makers and len(result) == 1:
            return makers[key](item)
    return result


def _activation(name: str) -> type:
    from torch.nn.modules import activation

    found = vars(activation).get(name)
    if not isinstance(found, type) or found.__module__ != activation.__name__:
        raise ValueError(f"The model config names {name!r}, which is none of torch's activations.")
    return found
