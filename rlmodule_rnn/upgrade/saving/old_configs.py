"""Unpickles an old checkpoint's config, as `from_checkpoint` always did. That can run code."""

from __future__ import annotations

import json
import sys
import types
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from ray.cloudpickle import cloudpickle
from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn._old_stack.table import (
    ATTRIBUTES,
    RENAMED,
    SCHEDULES,
    UNSET,
    UNSUPPORTED,
    precedes,
    same,
)
from rlmodule_rnn.agent.saved import LenientUnpickler, is_missing
from rlmodule_rnn.checkpoints.files import CheckpointError

_KEYS = {attribute: key for key, attribute in ATTRIBUTES.items()}
_OLD_KEYS = {*RENAMED, *SCHEDULES, *UNSUPPORTED, "multiagent"}
#: They held RLlib's own classes and defaults, which are others now.
_LEFT_OUT = {"algo_class", "class", "sample_collector", "rl_module_spec", "env_runner_cls"}
#: Code objects have had this many parts since Python 3.11.
_PARTS_OF_CODE = 18


def ray_version(folder: Path) -> str:
    file = folder / "rllib_checkpoint.json"
    return json.loads(file.read_bytes()).get("ray_version", "") if file.is_file() else ""


def load_state(folder: Path, stem: str) -> dict[str, Any]:
    file = folder / f"{stem}.pkl"
    if not file.is_file():
        raise CheckpointError(
            f"{folder} has no {file.name}, as checkpoints from before Ray 2.1 do not. Build the "
            "algorithm from your config, and call `restore` with this path."
        )
    # Ray had no wheels for Python 3.12 before 2.31, so code with 3.11's parts is 3.11's.
    is_same_python = precedes(ray_version(folder), 2, 31) and sys.version_info[:2] == (3, 11)
    try:
        with file.open("rb") as stream:
            return _OldUnpickler(stream, bool(is_same_python)).load()
    except Exception as error:
        raise CheckpointError(
            f"The config in {file} cannot be rebuilt ({error!r}). Build the algorithm from your "
            "own config, and call `restore` with this checkpoint."
        ) from error


def settings_in(
    config: AlgorithmConfig | Mapping[str, Any], defaults: AlgorithmConfig
) -> dict[str, Any]:
    """As a dict for `upgrade_config`, without what only that Ray's own code read."""
    settings: dict[Any, Any] = {}
    for key, value in (config if isinstance(config, dict) else vars(config)).items():
        is_known = key in _OLD_KEYS or key in vars(defaults) or key in ATTRIBUTES
        is_private = key.startswith("_") and not key.startswith("_disable_")
        if is_missing(value) and not value.name.startswith("ray."):
            raise CheckpointError(
                f"The checkpoint's `{key}` is `{value.name}`, which cannot be imported. Run from "
                "the folder that training ran from, or add it to PYTHONPATH."
            )
        if is_known and not (is_private or key in _LEFT_OUT or is_missing(value)):
            if not same(value, UNSET):
                settings[_KEYS.get(key, key)] = value
    return settings


class LostCode:
    """A function or class that the checkpoint holds by value, and that cannot run here."""

    def __init__(self, name: str) -> None:
        self.lost_name = name

    def __call__(self, *args: object, **kwargs: object) -> Any:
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

    def _function(self, code: types.CodeType | str, *rest: object) -> Any:
        name = code if isinstance(code, str) else code.co_name
        if isinstance(code, str) or callable(_in_main(name)):
            return self._todays(name)
        return cloudpickle._make_function(code, *rest)

    def _todays(self, name: str) -> Any:
        found = _in_main(name) or type(name, (), {"__new__": LostCode(name), "lost_name": name})
        self._replaced.add(id(found))
        return found

    def _setter(self, set_state: Callable[..., Any]) -> Any:
        return lambda target, state: id(target) in self._replaced or set_state(target, state)
