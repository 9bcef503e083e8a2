"""Runs jobs on classes, each with the first settings and policy that the class accepts."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from threading import Lock
from typing import Any

from migrate.files.store import digest
from migrate.sandbox.checkpoints import policy_settings
from migrate.sandbox.child.job import Job
from migrate.sandbox.process import run_job
from migrate.sandbox.settings import Settings
from migrate.sandbox.targets import Target, importable
from migrate.source.file import read_source

NOT_CHECKED = "not checked"


@dataclass(frozen=True)
class Attempt:
    result: dict[str, Any]
    #: The settings that it ran with.
    settings: dict[str, Any]
    #: For the report: which policy it ran with, and why it ran without the project's config.
    checkpoint_notes: tuple[str, ...] = ()
    config_notes: tuple[str, ...] = ()
    #: Why it ran without the checkpoint, if it did.
    misfit: str | None = None


@contextmanager
def running(settings: Settings) -> Iterator[Runner]:
    with tempfile.TemporaryDirectory(prefix="migrate-") as scratch:
        yield Runner(settings, Path(scratch))


class Runner:
    """Several threads may use one."""

    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings, self.scratch = settings, scratch
        self._lock = Lock()
        self._policies: dict[str, dict[str, Any]] = {}
        if settings.checkpoint:
            self._policies = policy_settings(settings.checkpoint.resolve(), settings.flags, scratch)
        #: Whether a checkpoint was given that no class has taken so far.
        self.is_checkpoint_unused = bool(self._policies)

    def job(
        self, task: str, target: Target, contents: dict[Path, bytes], **arguments: object
    ) -> Job:
        """One that imports the side of `target` whose files are `contents`."""
        # Where an env named on the command line or in pyproject.toml may be.
        extra = [str(folder) for folder in (self.settings.folder, Path.cwd()) if folder]
        return Job(
            task,
            arguments=arguments,
            sources=dict(map(self._copied, contents, contents.values())),
            search_paths=[*target.search_paths, *extra],
            folders=target.search_paths,
            module=target.module,
            qualname=target.qualname,
            **self._settled(target, target.found),
        )

    def _copied(self, path: Path, data: bytes) -> tuple[str, str]:
        if path.suffix == ".ipynb":
            path, data = importable(path), read_source(path, data).text.encode()
        copy = self.scratch / digest(data)
        with self._lock:  # Jobs share their copies.
            if not copy.exists():
                copy.write_bytes(data)
        return str(path), str(copy)

    def _settled(self, target: Target, found: dict[str, Any]) -> dict[str, Any]:
        own = self.settings.for_class(target.qualname, found)
        limits = {key: own.pop(key) for key in own.keys() & {"timeout", "memory_limit"}}
        return {"settings": own, **limits}

    def attempt(self, job: Job, target: Target, side: str = "") -> Attempt:
        """A config that was read without running it may be incomplete, so others are tried too."""
        attempt = self._with_a_policy(job)
        for found in target.fallbacks if "error" in attempt.result else ():
            other = replace(job, **self._settled(target, found))
            # They are the same where the user's settings override the found ones.
            if other != job and "error" not in (retry := self._with_a_policy(other)).result:
                reason = side + attempt.result["error"]
                note = f"The project's config was not used, since with it: {reason}"
                is_dropped = "found_note" in target.found.keys() - found.keys()
                attempt = replace(retry, config_notes=(note,) * is_dropped)
                break
        if not attempt.misfit:
            self.is_checkpoint_unused = False
        return attempt

    def _with_a_policy(self, job: Job) -> Attempt:
        """A folder may hold many classes, of which a checkpoint has the weights of only some."""
        misfit = None
        for name, own in self._policies.items():
            settings = job.settings | own
            result = run_job(replace(job, settings=settings))
            if "error" not in result:
                taken = "spaces, config and weights" if "checkpoint" in own else "spaces"
                note = f"Ran with the {taken} of the checkpoint's {name!r}."
                return Attempt(result, settings, (note,))
            misfit = misfit or f"with the checkpoint's {name!r}: {result['error'].rstrip('.')}"
        notes = (f"Ran without the checkpoint. It fails {misfit}.",) if misfit else ()
        return Attempt(run_job(job), job.settings, notes, misfit=misfit)
