"""Verifies classes: records the legacy one, then holds the port to the recording."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

from migrate.checkpoint.for_checks import Attempt, Job, run_with_policy
from migrate.codes.errors import MigrateError
from migrate.files.store import digest
from migrate.pipeline import Progress
from migrate.source.file import read_source
from migrate.verify.emit import emit_test
from migrate.verify.found import first_that_runs, under_dqn
from migrate.verify.isolate import run_job
from migrate.verify.settings import Settings
from migrate.verify.targets import Target, importable

EQUIVALENT, DIFFERENT, NOT_CHECKED = "equivalent", "different", "not checked"


@dataclass(frozen=True)
class Verdict:
    path: Path
    name: str
    status: str
    #: Where it differs, or why it was not checked.
    reasons: list[str] = field(default_factory=list)
    #: Faults that remain although the outputs are equal.
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: The spaces, config and number of steps that the verdict holds for.
    ran_with: dict[str, Any] = field(default_factory=dict)

    @property
    def is_clean(self) -> bool:
        return self.status == EQUIVALENT and not self.problems


def select(targets: Sequence[Target], names: Sequence[str]) -> list[Target]:
    def answers_to(target: Target, name: str) -> bool:
        return name in (target.qualname, f"{target.module}:{target.qualname}")

    for name in names:
        if not any(answers_to(target, name) for target in targets):
            known = ", ".join(sorted({target.qualname for target in targets})) or "none"
            raise MigrateError(f"There is no model class {name!r} here. The classes are: {known}.")
    return [t for t in targets if not names or any(answers_to(t, name) for name in names)]


def job_for(
    target: Target, contents: dict[Path, bytes], settings: Settings, scratch: Path
) -> dict[str, Any]:
    """What every child needs in order to import one side of `target`."""
    sources = {}
    for path, data in contents.items():
        if path.suffix == ".ipynb":
            path, data = importable(path), read_source(path, data).text.encode()
        copy = scratch / digest(data)
        if not copy.exists():
            copy.write_bytes(data)
        sources[str(path)] = str(copy)
    own = settings.for_class(target.qualname, target.found)
    # Where an env named on the command line or in pyproject.toml may be.
    extra = [str(folder) for folder in (settings.folder, Path.cwd()) if folder]
    return {
        "module": target.module,
        "qualname": target.qualname,
        "sources": sources,
        "search_paths": [*target.search_paths, *extra],
        "folders": target.search_paths,
        "timeout": own.pop("timeout"),
        "memory_limit": own.pop("memory_limit"),
        "settings": own,
    }


def verify(
    targets: Sequence[Target],
    settings: Settings,
    progress: Progress,
    legacy_python: str | None = None,
    tests: Path | None = None,
) -> list[Verdict]:
    """`tests` is a folder in which to leave a test for each class that proved equivalent."""
    targets = [one for target in targets for one in _checks_of(target, settings)]
    with tempfile.TemporaryDirectory(prefix="migrate-") as folder:
        scratch = Path(folder)
        policies = settings.policies(scratch)
        pool, lock = ThreadPoolExecutor(min(os.cpu_count() or 1, 4)), Lock()

        def attempt(number: int, target: Target) -> tuple[Verdict, Attempt | None]:
            with lock:  # Jobs share their copies of the sources.
                old = job_for(target, target.legacy, settings, scratch) | {"python": legacy_python}
                new = job_for(target, target.ported, settings, scratch)
            return _verify_one(target, old, new, policies, scratch / f"{number}.npz")

        def check(number: int, target: Target) -> tuple[Verdict, Attempt | None]:
            result, notes = first_that_runs(target, partial(attempt, number), _legacy_failure)
            result[0].notes.extend(notes)
            return result

        try:
            futures = [pool.submit(check, *numbered) for numbered in enumerate(targets)]
            attempts = [future.result() for future in progress(futures, "Verifying")]
        finally:
            pool.shutdown(cancel_futures=True)
        results = _unless_checkpoint_unused(attempts)
        for number, (target, (verdict, _)) in enumerate(zip(targets, results, strict=True)):
            if tests and target.path.suffix == ".ipynb":
                verdict.notes.append("No test was written, since none could import a notebook.")
            elif tests and verdict.status == EQUIVALENT:
                written = emit_test(tests, target, scratch / f"{number}.npz", verdict.ran_with)
                verdict.notes.append(f"Wrote {written}.")
    by_name = {(t.module, t.qualname): result for t, result in zip(targets, results, strict=True)}
    verdicts = []
    for target, (verdict, is_abstract) in zip(targets, results, strict=True):
        heirs = [
            by_name[heir][0] for heir in target.heirs if heir in by_name and not by_name[heir][1]
        ]
        verdicts.append(_through_heirs(verdict, heirs) if is_abstract else verdict)
    return verdicts


def _checks_of(target: Target, settings: Settings) -> list[Target]:
    """Without those that would repeat another, as when the user's settings override the found."""

    def effective(found: dict[str, Any]) -> dict[str, Any]:
        return settings.for_class(target.qualname, found)

    checks: list[Target] = []
    for check in (target, *under_dqn(target)):
        if not checks or effective(check.found) != effective(target.found):
            fallbacks = [f for f in check.fallbacks if effective(f) != effective(check.found)]
            checks.append(replace(check, fallbacks=tuple(fallbacks)))
    return checks


def _legacy_failure(result: tuple[Verdict, Attempt | None]) -> str | None:
    verdict, attempt = result
    return verdict.reasons[0] if attempt and "error" in attempt.result else None


def _unless_checkpoint_unused(
    attempts: list[tuple[Verdict, Attempt | None]],
) -> list[tuple[Verdict, bool]]:
    """Each verdict, and whether its class is abstract. Some class must take a checkpoint."""
    is_used = any(attempt and not attempt.misfit for _, attempt in attempts)
    results = []
    for verdict, attempt in attempts:
        if attempt and attempt.misfit and not is_used:
            verdict = Verdict(verdict.path, verdict.name, NOT_CHECKED, [attempt.misfit])
        results.append((verdict, bool(attempt and attempt.result.get("abstract"))))
    return results


def _through_heirs(verdict: Verdict, heirs: list[Verdict]) -> Verdict:
    """An abstract base has no outputs of its own; its code runs in its subclasses."""
    equal = [heir.name for heir in heirs if heir.status == EQUIVALENT]
    if not equal or any(heir.status == DIFFERENT for heir in heirs):
        return verdict
    note = f"Abstract, so checked only through {', '.join(equal)}."
    return replace(verdict, status=EQUIVALENT, reasons=[], notes=[note])


def _verify_one(
    target: Target, legacy: Job, ported: Job, policies: dict[str, Job], recording: Path
) -> tuple[Verdict, Attempt | None]:
    """The verdict, and how the legacy class ran."""

    name = target.qualname + target.suffix

    def not_checked(reason: str) -> Verdict:
        return Verdict(target.path, name, NOT_CHECKED, [reason])

    if target.obstacle:
        return not_checked(target.obstacle), None
    task = {"task": "migrate.verify.legacy.record:record", "recording": str(recording)}
    run = partial(run_job, timeout=legacy["timeout"], python=legacy["python"])
    attempt = run_with_policy(legacy | task, policies, run)
    old = attempt.result
    if "error" in old:
        return not_checked(f"legacy side: {old['error']}"), attempt
    task |= {"task": "migrate.verify.ported:check", "legacy_failures": old["failures"]}
    new = run_job({**ported, **task}, ported["timeout"])
    if "error" in new:
        return not_checked(f"ported side: {new['error']}"), attempt
    differences, problems, notes = (
        new.pop(key, []) for key in ("differences", "problems", "notes")
    )
    ran_with = {
        **new,
        "model_config": old["model_config"],
        "connectors": attempt.settings.get("connectors"),
    }
    status = DIFFERENT if differences else EQUIVALENT
    if attempt.note:
        notes.insert(0, attempt.note)
    verdict = Verdict(target.path, name, status, differences, problems, notes, ran_with)
    return verdict, attempt
