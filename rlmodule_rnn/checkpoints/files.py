"""Finds the files of a checkpoint in each layout that Ray has had, and reads them as data."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgpack

from rlmodule_rnn.checkpoints.pickles import Damaged, read_pickle
from rlmodule_rnn.checkpoints.values import Decoder, fields

#: In GB, for one file.
MAX_SIZE = 4.0

_SINGLE_FILE = re.compile(r"checkpoint-\d+")
_SUFFIXES = (".pkl", ".msgpck")


class CheckpointError(ValueError):
    """The message names the cause and the fix."""


def shown(path: Path) -> str:
    here = Path.cwd().resolve()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)


@dataclass(frozen=True)
class Stored:
    """What the files say of one policy, not yet checked."""

    file: Path
    decoder: Decoder
    state: Any
    #: The policy's class, spaces and own config, in the form of its version of Ray.
    spec: Any = None
    filter: Any = None
    #: The algorithm's config, where `spec` holds only what differs from it, and its source.
    config: dict[Any, Any] = field(default_factory=dict)
    config_file: Path | None = None
    iteration: Any = 0
    env_steps: Any = None


@contextmanager
def blaming(file: Path) -> Iterator[None]:
    """Any shape of data can come out of a file, so any error in reading it is the file's."""
    try:
        yield
    except CheckpointError:
        raise
    except OSError as error:
        raise CheckpointError(f"{shown(file)} cannot be read: {error.strerror or error}.") from None
    except Exception as error:
        cause = error if isinstance(error, Damaged) else "its contents are not laid out as RLlib's"
        raise CheckpointError(
            f"{shown(file)} is damaged, or not an RLlib checkpoint: {cause}. Copy it again from "
            "where it was saved, or use another checkpoint."
        ) from error


def _named(folder: Path, stem: str) -> Path | None:
    return next((p for s in _SUFFIXES if (p := folder / (stem + s)).exists()), None)


class Files:
    def __init__(self, max_size: float = MAX_SIZE) -> None:
        self._max_size = max_size
        #: Of all that were read.
        self.size = 0

    def read(self, file: Path) -> Any:
        with blaming(file):
            if not file.is_file():
                raise Damaged("it is not a regular file")
            size = file.stat().st_size
            if size > self._max_size * 2**30:
                raise CheckpointError(
                    f"{shown(file)} has {size / 2**30:.3g} GB, over the limit of "
                    f"{self._max_size:g}. If it really is a checkpoint, and you have three times "
                    "that memory, raise `migrate checkpoint --max-size`."
                )
            self.size += size
            with file.open("rb") as stream:
                if file.suffix == ".json":
                    return json.load(stream)
                if file.suffix == ".msgpck":
                    return msgpack.unpackb(stream.read(), strict_map_key=False)
                return read_pickle(stream)

    def policies(self, path: Path, only: list[str]) -> dict[str, Stored]:
        """`path` is a checkpoint's folder, one policy's folder, or the main file of either."""
        if not path.exists():
            raise CheckpointError(f"{shown(path)} does not exist. Give the folder of a checkpoint.")
        if path.is_dir():
            singles = [p for p in path.glob("checkpoint-*") if _SINGLE_FILE.fullmatch(p.name)]
        else:
            is_part = path.stem in ("policy_state", "algorithm_state", "rllib_checkpoint")
            path, singles = (path.parent, []) if is_part else (path, [path])
        if len(singles) > 1:
            raise CheckpointError(
                f"{shown(path)} holds several checkpoints. Name one of the files."
            )
        if singles:
            with blaming(singles[0]):
                found = self._single_file(singles[0])
            return {name: found[name] for name in _chosen(list(found), only, path)}
        return self._folders(path, only)

    def _folders(self, path: Path, only: list[str]) -> dict[str, Stored]:
        is_one = _named(path, "policy_state") is not None
        folders = [path] if is_one else sorted(p for p in path.glob("policies/*") if p.is_dir())
        if not folders:
            raise CheckpointError(_why_no_checkpoint(path))
        in_algorithm = not is_one or path.parent.name == "policies"
        main = in_algorithm and _named(path.parents[1] if is_one else path, "algorithm_state")
        algorithm = fields(self.read(main)) if main else {}
        worker = fields(algorithm.get("worker"))
        listed = ids if not is_one and isinstance(ids := worker.get("policy_ids"), list) else []
        names = [p.name for p in folders] if in_algorithm else ["default_policy"]
        lost = [name for name in listed if isinstance(name, str) and name not in names]
        if lost and not only:
            raise CheckpointError(
                f"{shown(path)} lacks the folder policies/{lost[0][:100]}. Copy the whole "
                "checkpoint, or name those that are there with --policy."
            )
        found = {}
        for name in _chosen(names, only, path):
            folder = folders[names.index(name)]
            file = _named(folder, "policy_state")
            if file is None:
                raise CheckpointError(f"{shown(folder)} lacks policy_state.pkl. Copy it again.")
            state = self.read(file)
            found[name] = Stored(
                file,
                Decoder(self.size),
                state,
                fields(state).get("policy_spec"),
                fields(worker.get("filters")).get(name),
                iteration=algorithm.get("training_iteration")
                or self._metadata(path).get("iteration"),
                env_steps=fields(algorithm.get("counters")).get("num_env_steps_sampled"),
            )
        return found

    def _metadata(self, folder: Path, name: str = "") -> dict[Any, Any]:
        files = (folder / f"{name}.tune_metadata", folder / ".tune_metadata")
        return next((fields(self.read(file)) for file in files if file.is_file()), {})

    def _single_file(self, file: Path) -> dict[str, Stored]:
        """Before Ray 2.1. The config is beside the checkpoint, if anywhere."""
        whole = fields(self.read(file))
        worker = whole.get("worker")
        worker = fields(read_pickle(worker) if isinstance(worker, bytes) else worker)
        if not isinstance(worker.get("state"), dict):
            raise Damaged("it holds no policies")
        metadata = self._metadata(file.parent, file.name)
        config = fields(worker.get("policy_config")) or fields(
            fields(metadata.get("last_result")).get("config")
        )
        source = file if config else None
        for params in (d / n for d in file.parents[:2] for n in ("params.pkl", "params.json")):
            if source is None and params.is_file():
                config, source = fields(self.read(params)), params
        specs = fields(worker.get("policy_specs")) or fields(
            fields(config.get("multiagent")).get("policies")
        )
        counters = fields(
            whole.get("counters") or fields(whole.get("train_exec_impl")).get("counters")
        )
        decoder = Decoder(self.size)
        return {
            str(decoder.plain(name)): Stored(
                file,
                decoder,
                state,
                specs.get(name),
                fields(worker.get("filters")).get(name),
                config,
                source,
                metadata.get("iteration"),
                counters.get("num_env_steps_sampled") or counters.get("num_steps_sampled"),
            )
            for name, state in worker["state"].items()
        }


def _chosen(names: list[str], only: list[str], path: Path) -> list[str]:
    if unknown := [name for name in only if name not in names]:
        raise CheckpointError(f"{shown(path)} has no policy {unknown[0]!r}, only {names}.")
    return [name for name in names if not only or name in only]


def _why_no_checkpoint(path: Path) -> str:
    place = shown(path)
    if any(path.glob("converted.json")) or any(path.glob("*/converted.json")):
        return f"{place} is converted already. Give the old checkpoint that it was made from."
    if (path / "learner_group").is_dir() or any(path.glob("module_state.*")):
        return (
            f"{place} is a checkpoint of the new API stack, so it needs no conversion. Open it "
            "with `rlmodule_rnn.Agent.from_checkpoint`."
        )
    if _named(path, "algorithm_state"):
        return f"{place} lacks its folder policies/, which holds the weights. Copy it as well."
    if any(path.glob("saved_model.pb")):
        return f"{place} is a TensorFlow model. Only RLlib's torch checkpoints can be converted."
    inside = [p for pattern in ("checkpoint_*", "*/checkpoint_*") for p in path.glob(pattern)]
    if inside:
        latest = max(inside, key=lambda p: (len(p.name), p.name))
        return f"{place} is a folder of checkpoints. Name one of them, such as {shown(latest)}."
    return (
        f"{place} is not an RLlib checkpoint: it has neither policies/, policy_state.pkl nor a "
        "file checkpoint-N. Give the folder that `save()` or Tune wrote."
    )
