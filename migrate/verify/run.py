"""Verifies classes: records the legacy one, then holds the port to the recording."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from migrate.pipeline import Progress
from migrate.sandbox.found import under_dqn
from migrate.sandbox.process import run_job
from migrate.sandbox.runner import NOT_CHECKED, Attempt, Runner, running
from migrate.sandbox.settings import Settings
from migrate.sandbox.targets import Target
from migrate.verify.emit import emit_test

EQUIVALENT, DIFFERENT = "equivalent", "different"
_LEGACY_SIDE = "legacy side: "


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


def verify(
    targets: Sequence[Target],
    settings: Settings,
    progress: Progress,
    legacy_python: str | None = None,
    tests: Path | None = None,
) -> list[Verdict]:
    """`tests` is a folder in which to leave a test for each class that proved equivalent."""
    targets = [one for target in targets for one in _checks_of(target, settings)]
    with running(settings) as runner:
        files = [runner.scratch / f"{number}.npz" for number in range(len(targets))]
        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, 4))
        try:
            check = partial(_verify_one, runner, legacy_python)
            futures = [pool.submit(check, *pair) for pair in zip(targets, files, strict=True)]
            results = [future.result() for future in progress(futures, "Verifying")]
        finally:
            pool.shutdown(cancel_futures=True)

        verdicts, abstract = [], []
        for target, file, (verdict, attempt) in zip(targets, files, results, strict=True):
            if attempt.misfit and runner.is_checkpoint_unused:  # Some class must take it.
                verdict = Verdict(verdict.path, verdict.name, NOT_CHECKED, [attempt.misfit])
            if tests and target.path.suffix == ".ipynb":
                verdict.notes.append("No test was written, since none could import a notebook.")
            elif tests and verdict.status == EQUIVALENT:
                verdict.notes.append(f"Wrote {emit_test(tests, target, file, verdict.ran_with)}.")
            verdicts.append(verdict)
            abstract.append(attempt.result.get("abstract"))

    checks = list(zip(targets, verdicts, abstract, strict=True))
    concrete = {(t.module, t.qualname): None if is_abstract else v for t, v, is_abstract in checks}
    return [
        _through_subclasses(verdict, [*filter(None, map(concrete.get, target.subclasses))])
        if is_abstract
        else verdict
        for target, verdict, is_abstract in checks
    ]


def _checks_of(target: Target, settings: Settings) -> list[Target]:
    """Without one that would repeat the other, as when the user's settings override the found."""
    effective = partial(settings.for_class, target.qualname)
    others = (one for one in under_dqn(target) if effective(one.found) != effective(target.found))
    return [target, *others]


def _through_subclasses(verdict: Verdict, subclasses: list[Verdict]) -> Verdict:
    """An abstract base has no outputs of its own; its code runs in its subclasses."""
    equal = [subclass.name for subclass in subclasses if subclass.status == EQUIVALENT]
    if not equal or any(subclass.status == DIFFERENT for subclass in subclasses):
        return verdict
    note = f"Abstract, so checked only through {', '.join(equal)}."
    return replace(verdict, status=EQUIVALENT, reasons=[], notes=[note])


def _verify_one(
    runner: Runner, legacy_python: str | None, target: Target, recording: Path
) -> tuple[Verdict, Attempt]:
    """The verdict, and how the legacy class ran."""
    verdict = partial(Verdict, target.path, target.qualname + target.suffix)
    if target.skip_reason:
        return verdict(NOT_CHECKED, [target.skip_reason]), Attempt({}, {})
    job = runner.job("migrate.verify.record:record", target, target.legacy, file=str(recording))
    job = replace(job, is_legacy=True, python=legacy_python)
    attempt = runner.attempt(job, target, _LEGACY_SIDE)
    if "error" in (old := attempt.result):
        return verdict(NOT_CHECKED, [_LEGACY_SIDE + old["error"]]), attempt

    arguments = {"file": str(recording), "legacy_failures": old["failures"]}
    new = run_job(runner.job("migrate.verify.ported:check", target, target.ported, **arguments))
    if "error" in new:
        reason = f"ported side: {new['error']}"
        return verdict(NOT_CHECKED, [reason], notes=[*attempt.config_notes]), attempt
    differences, problems = new.pop("differences"), new.pop("problems", [])
    notes = [*attempt.checkpoint_notes, *new.pop("notes", []), *attempt.config_notes]
    new |= {"model_config": old["model_config"], "connectors": attempt.settings.get("connectors")}
    status = DIFFERENT if differences else EQUIVALENT
    return verdict(status, differences, problems, notes, new), attempt
