"""Unpickles an old checkpoint's config, as `from_checkpoint` always did. That can run code."""

from __future__ import annotations

import sys
import types
from pathlib import Path
from typing import Any, BinaryIO

from ray.cloudpickle import cloudpickle

from rlmodule_rnn.agent.saved import LenientUnpickler
from rlmodule_rnn.checkpoints.errors import CheckpointError

#: Code objects have had this many parts since Python 3.11.
_PARTS_OF_CODE = 18


class LostCode:
    """A function or class that the checkpoint holds by value, and that cannot run here."""

    def __init__(self, name: str) -> None:
        self.lost_name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise CheckpointError(
            f"The old checkpoint holds `{self.lost_name}` as code of its own Python and Ray, "
            "which cannot run here. Define that name in the script that opens it, pass "
            "`from_checkpoint` a `policy_mapping_fn=`, or build the algorithm from your config "
            "and call `restore`."
        )


def _in_main(name: str) -> Any:
    return getattr(sys.modules["__main__"], name, None)


class _OldUnpickler(LenientUnpickler):
    """What the training script defined is stored as bytecode. Today's definition is preferred."""

    def __init__(self, file: BinaryIO, is_same_python: bool) -> None:
        super().__init__(file)
        self._is_same_python = is_same_python
        self._replaced: set[int] = set()

    def find_class(self, module: str, name: str) -> Any:
        if "cloudpickle" not in module or name == "subimport":
            return super().find_class(module, name)
        ours = {
            "_builtin_type": self._builtin_type,
            "_make_function": self._function,
            "_make_skeleton_class": lambda _, title, *rest: self._todays(title),
            "_function_setstate": self._setter(cloudpickle._function_setstate),
            "_class_setstate": self._setter(cloudpickle._class_setstate),
        }
        return ours.get(name) or super().find_class(cloudpickle.__name__, name)

    def _builtin_type(self, name: str) -> Any:
        if name in ("FunctionType", "LambdaType"):
            return self._function
        return self._code if name == "CodeType" else cloudpickle._builtin_type(name)

    def _code(self, *parts: Any) -> Any:
        if self._is_same_python and len(parts) == _PARTS_OF_CODE:
            return types.CodeType(*parts)
        return [part for part in parts if isinstance(part, str)][1]  # Its name follows its file.

    def _function(self, code: Any, *rest: Any) -> Any:
        name = code if isinstance(code, str) else code.co_name
        if isinstance(code, str) or callable(_in_main(name)):
            return self._todays(name)
        return cloudpickle._make_function(code, *rest)

    def _todays(self, name: str) -> Any:
        found = _in_main(name) or type(name, (), {"__new__": LostCode(name), "lost_name": name})
        self._replaced.add(id(found))
        return found

    def _setter(self, set_state: Any) -> Any:
        return lambda target, state: id(target) in self._replaced or set_state(target, state)


def load_old_pickle(file: Path, ray_version: str = "") -> Any:
    # Ray had no wheels for Python 3.12 before 2.31, so code with 3.11's parts is 3.11's.
    is_early = bool(ray_version) and tuple(map(int, ray_version.split(".")[:2])) < (2, 31)
    try:
        with file.open("rb") as stream:
            return _OldUnpickler(stream, is_early and sys.version_info[:2] == (3, 11)).load()
    except Exception as error:
        raise CheckpointError(
            f"The config in {file} cannot be rebuilt ({error!r}). Build the algorithm from your "
            "own config, and call `restore` with this checkpoint."
        ) from error
