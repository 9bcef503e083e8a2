"""Where `save` writes, what it returns, and which checkpoint a path means."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Any

from ray.tune import Checkpoint

from rlmodule_rnn._ray import running

StrPath = str | os.PathLike[str]

LEARNERS = "learner_group"
_NUMBERED = re.compile(r"checkpoint_0*(\d+)")


class Saved(str, running.TrainingResult):
    """A path, which `save` returned until Ray 2.6, with the `checkpoint` and `metrics` of later."""

    def __new__(cls, path: str, checkpoint: Checkpoint | None, metrics: dict[str, Any]) -> Saved:
        return super().__new__(cls, path)

    def __init__(self, path: str, checkpoint: Checkpoint | None, metrics: dict[str, Any]) -> None:
        self.checkpoint, self.metrics = checkpoint, metrics

    def __reduce__(self) -> Any:
        return type(self), (str(self), self.checkpoint, self.metrics)


def numbered(folder: Path, iteration: int) -> Path:
    return folder / f"checkpoint_{iteration:06}"


def is_new(path: Path) -> bool:
    return (path / LEARNERS).is_dir()


def local_path(given: object) -> Path | None:
    """The checkpoint that `given` names. None for one that is not on this machine's disk."""
    path = given if isinstance(given, str) else getattr(given, "checkpoint", given)
    if isinstance(path, Checkpoint):
        path = path.path if path.filesystem.type_name == "local" else "://"
    if not isinstance(path, (str, os.PathLike)):
        raise TypeError(f"Expected a checkpoint or its path, not {given!r}.")
    if "://" in str(path).removeprefix("file://"):
        return None
    found = Path(str(path).removeprefix("file://")).expanduser()
    if not found.exists() and "TUNE_ORIG_WORKING_DIR" in os.environ:
        found = os.environ["TUNE_ORIG_WORKING_DIR"] / found  # A trial runs in a folder of its own.
    found = found.resolve()
    # Ray 1 named a file in the folder, and numbered folders without zeros at first.
    folder = found.parent if found.name.startswith("checkpoint-") else found
    if (match := _NUMBERED.fullmatch(folder.name)) and not folder.exists():
        folder = numbered(folder.parent, int(match[1]))
    if is_new(folder):
        return folder
    if not found.exists():
        raise FileNotFoundError(f"There is no checkpoint at {found}.")
    return found
