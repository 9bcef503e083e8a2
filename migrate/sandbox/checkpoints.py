"""Reads a checkpoint for a command, and hands its policies to a child."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.sandbox.child import serialization
from migrate.sandbox.child.serialization import tag
from migrate.sandbox.child.spaces import encode_space
from rlmodule_rnn.checkpoints import policies
from rlmodule_rnn.checkpoints.files import MAX_SIZE, CheckpointError, Files, blaming, shown
from rlmodule_rnn.checkpoints.values import Decoder, NotConvertible, fields

_ARGUMENTS = "class_and_ctor_args.pkl"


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


def module_folders(path: Path) -> dict[str, Path]:
    """By id, if `path` is a new-stack checkpoint: an algorithm's, a module's or a converted one."""
    for root in (path / "learner_group" / "learner" / "rl_module", path):
        for pattern in ("*/module_state.*", "module_state.*"):
            if folders := sorted(file.parent for file in root.glob(pattern)):
                return {folder.name: folder for folder in folders}
    return {}


def _saved_spaces(folder: Path, file: Path) -> dict[str, Any]:
    """Its pickle too is read as data."""
    files = Files()
    try:
        with blaming(folder / _ARGUMENTS):
            arguments = files.read(folder / _ARGUMENTS)["ctor_args_and_kwargs"][1]
            saved = arguments["observation_space"], arguments["action_space"]
            try:
                spaces = [encode_space(Decoder(files.size).space(space)) for space in saved]
            except NotConvertible as what:
                raise CheckpointError(f"{shown(folder)} has {what}. Use --env instead.") from None
    except CheckpointError as error:
        raise MigrateError(str(error)) from error
    serialization.save(file, {"spaces": spaces})
    is_filtered = fields(saved[0]).get("is_filtered")
    return {"saved_spaces": str(file)} | (
        {"observation_filter": "MeanStdFilter"} if is_filtered else {}
    )


def policy_settings(path: Path, flags: Mapping[str, Any], scratch: Path) -> dict[str, dict]:
    """The settings of each policy. Its spaces and weights are in a file under `checkpoint`.

    Of a new-stack checkpoint only the spaces are taken, in a file under `saved_spaces`.
    """
    if folders := module_folders(path):
        return {
            name: _saved_spaces(folder, scratch / f"policy-{number}.npz")
            for number, (name, folder) in enumerate(folders.items())
        }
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
