"""The library's reader of old checkpoints, with the error that ends a command."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from rlmodule_rnn.checkpoints import policies
from rlmodule_rnn.checkpoints.errors import CheckpointError
from rlmodule_rnn.checkpoints.files import MAX_SIZE


def read_checkpoint(
    path: Path,
    given: Mapping[str, Any] | None = None,
    only: Sequence[str] = (),
    max_size: float = MAX_SIZE,
) -> policies.OldCheckpoint:
    try:
        return policies.read_checkpoint(path, given, only, max_size)
    except CheckpointError as error:
        raise MigrateError(str(error)) from error
