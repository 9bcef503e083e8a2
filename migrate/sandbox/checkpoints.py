"""Reads an old checkpoint for a command, and hands its policies to a child."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.sandbox.child import serialization
from migrate.sandbox.child.serialization import tag
from migrate.sandbox.child.spaces import encode_space
from rlmodule_rnn.checkpoints import policies
from rlmodule_rnn.checkpoints.files import MAX_SIZE, CheckpointError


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


def policy_settings(path: Path, flags: Mapping[str, Any], scratch: Path) -> dict[str, dict]:
    """The settings of each policy. Its spaces and weights are in a file under `checkpoint`."""
    by_name = read_checkpoint(path, flags).policies
    customs = {n: p for n, p in by_name.items() if p.model_config.get("custom_model")}
    settings = {}
    for number, (name, policy) in enumerate((customs or by_name).items()):
        file = scratch / f"policy-{number}.npz"
        spaces = [encode_space(space) for space in policy.spaces or ()]
        serialization.save(file, {"spaces": spaces, "weights": policy.weights})
        settings[name] = {
            "checkpoint": str(file),
            "model_config": tag(policy.model_config),
            "observation_filter": "MeanStdFilter" if policy.rest.statistics else "NoFilter",
            **{key: getattr(policy.rest, key) for key in ("normalize_actions", "clip_actions")},
        }
    return settings
