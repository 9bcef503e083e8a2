"""The error for a checkpoint that cannot be used, and how its messages show a path."""

from __future__ import annotations

from pathlib import Path


class CheckpointError(ValueError):
    """The message names the cause and the fix."""


def shown(path: Path) -> str:
    here = Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
