"""Puts a planned migration on disk, or takes one back."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.files.discover import is_environment
from migrate.files.store import FOLDER, Change, apply_changes, digest, stores_around


def recover(paths: Sequence[Path], may_write: bool) -> None:
    """Take back the half of an interrupted run, so that this one starts from whole files."""
    for store in (store for path in paths for store in stores_around(path) if store.pending):
        if not may_write:
            raise MigrateError(
                f"A run in {store.root} was interrupted. Run `migrate` there again to finish it, "
                "or `migrate undo` to take it back."
            )
        store.roll_back()


def check_destination(source: Path, destination: Path) -> None:
    if not source.is_dir():
        raise MigrateError(f"--out copies a whole folder, and {source} is a file. Give its folder.")
    if destination.is_relative_to(source):
        raise MigrateError(f"--out {destination} is inside {source}. Choose a folder outside it.")
    if is_taken(destination):
        raise MigrateError(f"--out {destination} already exists. Remove it or choose another.")


def is_taken(destination: Path) -> bool:
    return destination.exists() and (not destination.is_dir() or any(destination.iterdir()))


@contextmanager
def staged(destination: Path) -> Iterator[Path]:
    """A path at which to make a folder, which then appears at `destination` whole or not at all."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    prefix = f"{FOLDER}-{digest(os.fsencode(destination.name))[:12]}-"
    for leftover in destination.parent.glob(f"{prefix}*"):  # Of a run that was killed.
        shutil.rmtree(leftover)
    with tempfile.TemporaryDirectory(dir=destination.parent, prefix=prefix) as scratch:
        yield Path(scratch, destination.name)
        if destination.exists():
            destination.rmdir()
        os.replace(Path(scratch, destination.name), destination)


def relocated(items: list[Any], source: Path, destination: Path) -> list[Any]:
    """Those whose `path` is in `source`, each with its path in a copy of it."""
    inside = (item for item in items if item.path.is_relative_to(source))
    return [replace(item, path=destination / item.path.relative_to(source)) for item in inside]


def write_copy(changes: list[Change], source: Path, destination: Path) -> None:
    def is_skipped(path: Path) -> bool:
        is_special = not (path.is_file() or path.is_dir() or path.is_symlink())
        return path.name == ".git" or is_environment(path) or is_special

    def skipped(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if is_skipped(Path(folder, name))]

    with staged(destination) as copy:
        shutil.copytree(source, copy, symlinks=True, ignore=skipped)
        apply_changes([copy], relocated(changes, source, copy))


def undo(path: Path) -> list[Path]:
    """Restore every file under `path`, or none if one was edited since."""
    stores = {store: plans for store in stores_around(path) if (plans := store.plan_undo(path))}
    if not stores:
        raise MigrateError(f"Nothing to undo: no {FOLDER} folder holds originals of {path}.")
    files = {
        store.root / name: plan for store, plans in stores.items() for name, plan in plans.items()
    }
    if edited := [file for file, plan in files.items() if plan.is_blocked]:
        raise MigrateError(
            "Nothing was restored, because these files were edited after migrate wrote them:\n"
            + "".join(f"  {file}\n" for file in edited)
            + "Move your versions elsewhere and run `migrate undo` again, or take the originals "
            f"from {next(iter(stores)).folder / 'originals'} yourself."
        )
    for store, plans in stores.items():
        store.apply_undo(plans)
    return sorted(file for file, plan in files.items() if plan.content is not None)
