"""Verifies classes: records the legacy one, then holds the port to the recording."""

from __future__ import annotations

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from migrate.pipeline import Progress
from migrate.sandbox.found import under_dqn
from migrate.sandbox.process import run_job
from migrate.sandbox.runner import NOT_CHECKED, Attempt, Runner, running
from migrate.sandbox.settings import Settings
from migrate.sandbox.targets import Target
from migrate.verify.emit import emit_test
from migrate.verify.verdicts import EQUIVALENT, Verdict, through_others, verdict_on

_LEGACY_SIDE = "legacy side: "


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

        verdicts = []
        for target, file, (verdict, attempt, _) in zip(targets, files, results, strict=True):
            if attempt.misfit and runner.is_checkpoint_unused:  # Some class must take it.
                verdict = Verdict(verdict.path, verdict.name, NOT_CHECKED, [attempt.misfit])
            if tests and target.path.suffix == ".ipynb":
                verdict.notes.append("No test was written, since none could import a notebook.")
            elif tests and verdict.status == EQUIVALENT:
                verdict.notes.append(f"Wrote {emit_test(tests, target, file, verdict.ran_with)}.")
            verdicts.append(verdict)
    checks = list(zip(targets, verdicts, results, strict=True))
    concrete = {(t.module, t.qualname): v for t, v, r in checks if not r[1].result.get("abstract")}

    def completed(target: Target, verdict: Verdict) -> Verdict:
        if (target.module, target.qualname) not in concrete:
            subclasses = [*filter(None, map(concrete.get, target.subclasses))]
            verdict = through_others(verdict, subclasses, "Abstract, so checked only through")
        key = [str(target.cls.source.path), target.qualname] if target.cls else None
        hosts = [v for t, v, r in checks if key in r[2] and t.cls is not target.cls]
        return through_others(verdict, hosts, "Checked as a part of")

    return [completed(target, verdict) for target, verdict, _ in checks]


def _checks_of(target: Target, settings: Settings) -> list[Target]:
    """Without one that would repeat the other, as when the user's settings override the found."""
    effective = partial(settings.for_class, target.qualname)
    others = (one for one in under_dqn(target) if effective(one.found) != effective(target.found))
    return [target, *others]


def _verify_one(
    runner: Runner, legacy_python: str | None, target: Target, recording: Path
) -> tuple[Verdict, Attempt, list[list[str]]]:
    """The verdict, how the legacy class ran, and the file and name of each class that ran in it."""
    verdict = partial(Verdict, target.path, target.qualname + target.suffix)
    if target.skip_reason:
        return verdict(NOT_CHECKED, [target.skip_reason]), Attempt({}, {}), []
    job = runner.job("migrate.verify.record:record", target, target.legacy, file=str(recording))
    job = replace(job, is_legacy=True, python=legacy_python)
    attempt = runner.attempt(job, target, _LEGACY_SIDE)
    if "error" in (old := attempt.result):
        return verdict(NOT_CHECKED, [_LEGACY_SIDE + old["error"]]), attempt, []

    arguments = {"file": str(recording), "legacy_failures": old["failures"]}
    new = run_job(runner.job("migrate.verify.ported:check", target, target.ported, **arguments))
    new |= {"model_config": old["model_config"], "connectors": attempt.settings.get("connectors")}
    judged = verdict_on(target.path, target.qualname + target.suffix, new)
    before = () if "error" in new else attempt.checkpoint_notes
    notes = [*before, *judged.notes, *attempt.config_notes]
    return replace(judged, notes=notes), attempt, new.get("parts", [])
