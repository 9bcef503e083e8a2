"""Opens the pickles of a new-stack checkpoint, with errors that say what to do."""

from __future__ import annotations

import importlib
import os
import pickle
from pathlib import Path
from typing import Any

from ray.rllib.utils.checkpoints import Checkpointable

ARGUMENTS = "class_and_ctor_args.pkl"
MODULES = Path("learner_group", "learner", "rl_module")


class Missing:
    """Stands for a class or function that cannot be imported here, such as the training env."""

    name = ""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass

    def __setitem__(self, key: object, value: object) -> None:
        pass


def _module_or_missing(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        return Missing()


class LenientUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "subimport" and "cloudpickle" in module:
            return _module_or_missing  # What an env in the training script imports.
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            return type("Missing", (Missing,), {"name": f"{module}.{name}"})


def is_missing(value: object) -> bool:
    return isinstance(value, Missing) or (isinstance(value, type) and issubclass(value, Missing))


def not_importable(what: str, value: Any) -> ImportError:
    return ImportError(
        f"The checkpoint's {what} is `{value.name}`, which cannot be imported. Run from the "
        "folder that training ran from, or add it to PYTHONPATH."
    )


def checkpoint_folder(path: object) -> Path:
    """`path` may also be what `algo.save()` returns, or one of Tune's results or checkpoints."""
    path = getattr(path, "checkpoint", path)
    path = getattr(path, "path", path)
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"Expected the path of a checkpoint, not {type(path).__name__}.")
    folder = Path(path).expanduser().resolve()
    if not folder.exists():
        raise FileNotFoundError(f"{path} does not exist. A checkpoint must be on the local disk.")
    return folder


def is_old_stack(path: Path) -> bool:
    marks = ("policies", "policy_state.pkl", "policy_state.msgpck", "checkpoint-*")
    if path.is_file():
        return path.name.startswith(("checkpoint-", "policy_state"))
    return not (path / "learner_group").exists() and any(any(path.glob(mark)) for mark in marks)


def old_stack_error(path: Path) -> ValueError:
    return ValueError(
        f"{path} is a checkpoint of the old API stack. Convert it with `migrate checkpoint "
        f"{path} NEW`, and use NEW."
    )


def constructor_in(folder: Path) -> tuple[Any, tuple[Any, ...], dict[str, Any]]:
    """The class that was saved in `folder`, and its arguments."""
    try:
        with (folder / ARGUMENTS).open("rb") as file:
            saved = LenientUnpickler(file).load()
        return saved["class"], *saved["ctor_args_and_kwargs"]
    except Exception as error:
        raise _unreadable(folder, error) from error


def restore(target: Checkpointable, folder: Path) -> None:
    try:
        target.restore_from_path(folder)
    except (OSError, EOFError, pickle.UnpicklingError) as error:
        raise _unreadable(folder, error) from error


def module_in(folder: Path) -> Any:
    cls, args, kwargs = constructor_in(folder)
    if is_missing(cls):
        raise not_importable("module class", cls)
    for key, given in (kwargs.get("model_config") or {}).items():
        values = given.values() if isinstance(given, dict) and key == "encoder" else [given]
        for value in filter(is_missing, (getattr(x, "func", x) for x in values)):
            raise not_importable(f"`{key}`", value)
    module = cls(*args, **kwargs)
    restore(module, folder)
    return module


def _unreadable(folder: Path, error: Exception) -> ValueError:
    return ValueError(
        f"{folder} cannot be read ({error!r}). Copy the whole checkpoint, and open it with the "
        "versions of Python and Ray that saved it."
    )
