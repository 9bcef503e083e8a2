"""Keeps two runs from writing the same files, or the same store of originals."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from migrate.codes.errors import MigrateError
from migrate.files.store import FOLDER, TEMPORARY, folders_under, has_store


@contextmanager
def locked(paths: Sequence[Path]) -> Iterator[None]:
    """Also removes the temporary files that a killed run has left."""
    roots = {path if path.is_dir() else path.parent for path in paths}
    with ExitStack() as locks:
        # Its own first. Of two runs that overlap, the later one then sees the other's.
        for root in filter(Path.is_dir, sorted(roots)):
            locks.enter_context(_lock(root))
        below = {folder for path in paths for folder in folders_under(path)}
        above = {parent for root in roots for parent in root.parents}
        others = [folder for folder in (above | below) - roots if _is_in_use(folder)]
        for folder in sorted(others):
            locks.enter_context(_lock(folder))
        leftovers = [file for folder in below | roots for file in folder.glob(TEMPORARY)]
        leftovers += [x for folder in (*roots, *others) for x in (folder / FOLDER).rglob(TEMPORARY)]
        for file in leftovers:
            file.unlink()
        yield


def _is_in_use(folder: Path) -> bool:
    return os.path.exists(folder / FOLDER / "lock") or has_store(folder)


@contextmanager
def _lock(root: Path) -> Iterator[None]:
    file = root / FOLDER / "lock"
    lock = FileLock(file, blocking=False)
    try:
        lock.acquire()
    except (Timeout, FileNotFoundError):  # The latter if the other run has just ended.
        raise MigrateError(
            f"Another migrate is at work in {root}. Wait until it has ended, and run this again."
        ) from None
    try:
        yield
    finally:
        # While it is held, so that nobody is left holding a file that has no name.
        with suppress(OSError):
            file.unlink()
        lock.release()
        with suppress(OSError):
            file.parent.rmdir()
