"""Finds, reads and writes the numbers, arrays and tensors that `state_dict` leaves out."""

from __future__ import annotations

import sys
import zlib
from collections.abc import Iterator
from functools import reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlmodule_rnn.modules.base import BaseModule

#: The attribute names, keys and positions that lead from a model to a value.
Place = tuple[Any, ...]

ARRAYS = (Tensor, np.ndarray)
_NUMBERS = (bool, int, float, np.number, np.bool_)
#: Beyond these a container is data, such as a vocabulary or a log.
_MOST_ITEMS, _DEEPEST = 256, 12
_LIBRARIES = {"gym", "gymnasium", "numpy", "ray", "rlmodule_rnn", "torch"}
_OF_EVERY_LAYER = frozenset(vars(nn.Module()))
#: What RLlib and the adapter keep on a port.
_NOT_THE_USERS = _OF_EVERY_LAYER | frozenset(
    "_catalog_ctor_error _is_setup _is_stateful _last_call _last_output _rllib_arguments catalog "
    "inference_only learner_only legacy_model_config model_config num_outputs time_major "
    "tower_stats view_requirements".split()
)


def name_of(place: Place) -> str:
    return ".".join(map(str, place))


def _is_users(value: object) -> bool:
    package = str(type(value).__module__).partition(".")[0]
    return package == "__main__" or not (
        package in _LIBRARIES or package in sys.stdlib_module_names
    )


def _parts(holder: Any) -> dict[Any, Any]:
    if isinstance(holder, nn.Module):
        is_port = isinstance(holder, BaseModule)
        own = {
            name: value
            for name, value in vars(holder).items()
            if name not in (_NOT_THE_USERS if is_port else _OF_EVERY_LAYER)
            and not (is_port and name.startswith(("_has_", "_is_direct")))
            and not (is_port and hasattr(BaseModule, name))
            # The sizes and options of a library's layers never change.
            and (isinstance(value, (float, *ARRAYS)) or _is_users(holder))
        }
        return {**own, **holder._modules, **holder._parameters, **holder._buffers}
    if isinstance(holder, (list, tuple, dict)):
        items = holder.items() if isinstance(holder, dict) else enumerate(holder)
        is_small = len(holder) <= _MOST_ITEMS
        return {key: x for key, x in items if isinstance(key, (str, int))} if is_small else {}
    # An installed package's object, such as a logger, is none of the model's state.
    file = getattr(sys.modules.get(type(holder).__module__), "__file__", None) or ""
    is_helper = _is_users(holder) and "-packages" not in file and not isinstance(holder, type)
    return getattr(holder, "__dict__", {}) if is_helper else {}


def unregistered_values(model: nn.Module) -> dict[Place, Any]:
    """In the model, its layers, their containers and helper objects. None may become a value."""
    seen = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}

    def walk(holder: object, place: Place) -> Iterator[tuple[Place, Any]]:
        seen.add(id(holder))
        for key, value in _parts(holder).items():
            if value is None:
                if not (isinstance(holder, nn.Module) and key not in vars(holder)):
                    yield (*place, key), value
            elif id(value) in seen:
                continue
            elif is_plain(value):
                yield (*place, key), value
            elif len(place) < _DEEPEST:
                yield from walk(value, (*place, key))

    return dict(walk(model, ()))


def is_plain(value: object) -> bool:
    """Whether it is a number, or an array of numbers that NumPy can hold."""
    if isinstance(value, Tensor):
        is_dense = value.layout == torch.strided and not (value.is_meta or value.is_quantized)
        return is_dense and not nn.parameter.is_lazy(value)
    if isinstance(value, (np.ndarray, *_NUMBERS)):
        return np.asarray(value).dtype.kind in "biufc"
    return False


def as_array(value: object) -> np.ndarray:
    if isinstance(value, Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value)


def fingerprint(value: object) -> object:
    """Equal for equal values, and small, since a hidden layer may be a whole pretrained model."""
    if not is_plain(value):
        return None
    array = as_array(value)
    return array.shape, array.dtype.str, zlib.crc32(array.tobytes())


def _part(holder: Any, key: Any) -> Any:
    try:
        return holder[key] if isinstance(holder, (list, tuple, dict)) else getattr(holder, str(key))
    except (AttributeError, LookupError, TypeError):
        return None


def value_at(model: nn.Module, place: Place) -> Any:
    return reduce(_part, place, model)


def set_value(model: nn.Module, place: Place, value: Any) -> None:
    holder, key, old = value_at(model, place[:-1]), place[-1], value_at(model, place)
    if isinstance(value, Tensor):
        like = old if isinstance(old, Tensor) else next(model.parameters(), value)
        is_widened = isinstance(old, Tensor) and old.dtype == torch.bfloat16
        value = value.to(like.device, like.dtype if is_widened else None)
    if isinstance(old, Tensor) and (
        old.requires_grad or isinstance(old, nn.Parameter) or isinstance(holder, tuple)
    ):
        old.data = value
    elif isinstance(holder, tuple):
        if isinstance(old, np.ndarray):
            old[...] = value
    elif isinstance(holder, dict) or (isinstance(holder, list) and key < len(holder)):
        holder[key] = value
    elif isinstance(holder, nn.Module) and key in holder._buffers:
        holder._buffers[key] = value
    elif hasattr(holder, "__dict__"):
        vars(holder)[key] = value
