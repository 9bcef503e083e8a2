"""Carries through JSON what a checkpoint's model config may hold and JSON cannot."""

from __future__ import annotations

from typing import Any

import numpy as np

from migrate.verify import recording

#: As the reader of checkpoints writes it, which the old Python cannot import.
ACTIVATION = "$activation"


def tag(value: Any) -> Any:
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
    return {"$space": tag(recording.encode_space(value))} if hasattr(value, "sample") else value


def untag(value: Any, spaces: Any) -> Any:
    """`spaces` is gym's or gymnasium's module. Values without a tag stay as they are."""
    if type(value) in (list, tuple):
        return type(value)(untag(item, spaces) for item in value)
    if not isinstance(value, dict):
        return value
    result = {key: untag(item, spaces) for key, item in value.items()}
    makers: dict[str, Any] = {
        "$items": dict,
        "$tuple": tuple,
        "$set": set,
        "$ndarray": lambda pair: np.array(*pair),
        "$space": lambda entry: recording.decode_space(entry, spaces),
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
