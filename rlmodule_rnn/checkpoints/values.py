"""Rebuilds arrays, spaces and settings from the inert parts of a pickle."""

from __future__ import annotations

import base64
import io
import math
import re
import zlib
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmodule_rnn.checkpoints.pickles import Damaged, Members, Opaque

#: The key of a dict that stands for a class of `torch.nn`, whose name is its value.
ACTIVATION = "$activation"

_MAX_PARTS = 200_000
_MAX_DEPTH = 50
#: For the bounds of spaces, which are stored compressed.
_SPARE_BYTES = 2**28


class NotConvertible(Exception):
    """A sound value that cannot be carried over. The message says what it is."""


def fields(value: object) -> dict[Any, Any]:
    """The entries of a dict, or the attributes of an object."""
    if isinstance(value, Opaque):
        value = value.state if isinstance(value.state, dict) else value.items
    return value if isinstance(value, dict) else {}


def _dtype(value: object) -> np.dtype:
    if isinstance(value, Opaque) and value.args:
        value = (value.state[1] if value.state else "=") + value.args[0][:10]
    if not isinstance(value, str) or not re.fullmatch(
        r"[<>=|]?(b1|[iu][1248]|f[248]|c8|c16)", value
    ):
        raise NotConvertible("an array that does not hold numbers")
    return np.dtype(value)


class Decoder:
    """A pickle may refer to one part any number of times, so the total has a limit."""

    def __init__(self, file_size: int) -> None:
        self._bytes, self._parts = file_size + _SPARE_BYTES, _MAX_PARTS

    def _spend(self, size: int = 0, depth: int = 0) -> None:
        self._bytes, self._parts = self._bytes - size, self._parts - 1
        if self._bytes < 0 or self._parts < 0 or depth > _MAX_DEPTH:
            raise Damaged("it unpacks to far more than it holds")

    def _from_bytes(
        self, data: object, dtype: object, shape: Any, fortran: bool = False
    ) -> np.ndarray:
        kind = _dtype(dtype)
        if len(shape) > 32 or not all(type(n) is int and 0 <= n < 2**40 for n in shape):
            raise Damaged("an array has an impossible shape")
        if (
            not isinstance(data, (bytes, bytearray))
            or len(data) != math.prod(shape) * kind.itemsize
        ):
            raise Damaged("an array does not have the size that it claims")
        self._spend(len(data))
        array = np.frombuffer(data, kind).reshape(shape, order="F" if fortran else "C")
        return array.astype(kind.newbyteorder("="), copy=False)

    def _from_text(self, text: str) -> np.ndarray:
        """RLlib's own encoding: a compressed .npy file in base 64."""
        self._spend(len(text))
        data = zlib.decompressobj().decompress(base64.b64decode(text), _SPARE_BYTES // 2)
        file = io.BytesIO(data)
        if np.lib.format.read_magic(file) != (1, 0):
            raise Damaged("an array has an unknown encoding")
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        return self._from_bytes(data[file.tell() :], dtype.str, shape, fortran)

    def array(self, value: object) -> np.ndarray:
        if isinstance(value, (bool, int, float)):
            return np.array(value, None if abs(value) < 2**63 else np.float64)
        if isinstance(value, str):
            return self._from_text(value)
        if isinstance(value, dict) and b"nd" in value:  # From msgpack.
            return self._from_bytes(value[b"data"], value[b"type"], value.get(b"shape", ()))
        if isinstance(value, Opaque) and "numpy" in value.name and value.args:
            if value.short_name.endswith("_frombuffer"):
                data, dtype, shape, order, *axes = value.args
                if order == "K":  # Stored in the order of its strides.
                    return self._from_bytes(data, dtype, shape).transpose(axes[0])
                return self._from_bytes(data, dtype, shape, order == "F")
            if value.short_name == "_reconstruct":
                _, shape, dtype, fortran, data = value.state
                return self._from_bytes(data, dtype, shape, fortran is True)
            if value.short_name == "scalar":
                return self._from_bytes(value.args[1], value.args[0], ())
        raise NotConvertible(_describe(value))

    def number(self, value: object) -> Any:
        number = self.array(value).item()
        if not math.isfinite(number):
            raise Damaged("a count is not a number")
        return number

    def space(self, value: object, depth: int = 0) -> spaces.Space:
        """The env's own space, from a pickled one or from RLlib's description of it."""
        self._spend(depth=depth)
        own = fields(value)
        if inner := own.get("original_space") or fields(own.get("space")):
            return self.space(inner, depth + 1)
        name = value.short_name if isinstance(value, Opaque) else own["space"]
        if own.keys() & {"concentration", "child_space"}:
            raise NotConvertible(f"the space {name[:40]}")
        if "low" in own:
            low, high = self.array(own["low"]), self.array(own["high"])
            return spaces.Box(low, high.astype(low.dtype), low.shape, low.dtype.type)
        if "nvec" in own:
            nvec = self.array(own["nvec"])
            start = self.array(own["start"]) if "start" in own else None
            return spaces.MultiDiscrete(nvec, nvec.dtype.type, start=start)
        if "n" in own and name.lower().replace("-", "") == "multibinary":
            return spaces.MultiBinary(self.plain(own["n"], depth + 1))
        if "n" in own:
            return spaces.Discrete(self.number(own["n"]), start=self.number(own.get("start", 0)))
        children = own.get("spaces")
        if isinstance(children, dict):
            # From pairs, so that the order stays.
            return spaces.Dict(
                [(self.plain(k), self.space(s, depth + 1)) for k, s in children.items()]
            )
        if isinstance(children, (list, tuple)):
            return spaces.Tuple([self.space(child, depth + 1) for child in children])
        raise NotConvertible(f"the space {name[:40]}")

    def plain(self, value: object, depth: int = 0) -> Any:
        """A setting. Of classes and functions, only torch's activations are known by name."""
        self._spend(len(value) if isinstance(value, (str, bytes)) else 0, depth)
        if value is None or isinstance(value, (bool, float, str)):
            return value
        if isinstance(value, int) and value.bit_length() <= 128:
            return value
        if isinstance(value, dict) and b"nd" not in value:
            return {self.plain(k, depth + 1): self.plain(x, depth + 1) for k, x in value.items()}
        if isinstance(value, (list, tuple)):
            kind: Any = set if isinstance(value, Members) else type(value)
            return kind(self.plain(item, depth + 1) for item in value)
        if isinstance(value, Opaque):
            if value.name.startswith("torch.nn.modules.activation.") and value.args is None:
                return {ACTIVATION: value.short_name}
            if re.match(r"gym(nasium)?\.spaces\.", value.name) and value.args is not None:
                return self.space(value, depth)
        elif not isinstance(value, dict):
            raise NotConvertible(_describe(value))
        array = self.array(value)
        return array.copy() if array.ndim else array.item()


def _describe(value: object) -> str:
    if not isinstance(value, Opaque):
        return f"a value of type {type(value).__name__}"
    if "cloudpickle" in value.name:
        return "a function, class or object of the training script"
    return f"`{value.name}`" if value.args is None else f"a `{value.name}` object"
