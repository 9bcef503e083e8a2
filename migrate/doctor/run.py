"""Finds the classes to examine, reads them, and has a child process run each."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from migrate import codes
from migrate.checkpoint.for_checks import Attempt, Job, run_with_policy
from migrate.codes import Finding, Level
from migrate.codes.errors import MigrateError
from migrate.edit.todos import is_accepted
from migrate.files.discover import discover
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Models, Status
from migrate.models.checks import training, undefined, unported
from migrate.pipeline import Progress
from migrate.source.classes import Class
from migrate.source.reach import Reach
from migrate.source.scopes import spans
from migrate.verify.found import first_that_runs, with_found_settings
from migrate.verify.isolate import run_job
from migrate.verify.run import NOT_CHECKED, job_for, select
from migrate.verify.settings import Settings
from migrate.verify.targets import Target, contents_of, surroundings, target_for

HEALTHY, FAULTY, ABSTRACT = "healthy", "faulty", "abstract"

#: What the codemod finds by reading that also explains a model that does not run.
_BY_READING = (
    codes.BROKEN_CONSTRUCTOR,
    codes.NOT_A_MODULE,
    codes.NO_VALUE_FUNCTION,
    codes.UNDEFINED,
)


@dataclass(frozen=True)
class Examination:
    path: Path
    name: str
    status: str
    codes: list[str]
    notes: list[str]


def _is_patient(models: Models, cls: Class) -> bool:
    if model := models.by_class.get(cls):
        return model.refusal is None or model.refusal.code != codes.TENSORFLOW
    return any(
        name.startswith(("ray.rllib.", "rlmodule_rnn.modules."))
        and name.endswith(("RLModule", "ActorCritic"))
        and "Multi" not in name
        for name in cls.externals
    )


def _by_reading(models: Models, cls: Class) -> Iterator[Finding]:
    if models.status(cls) is None:
        return
    found = [*unported.check(models), *training.check(models, cls), *undefined.check(models, cls)]
    yield from (
        f
        for f in found
        if f.code in _BY_READING and f.path == cls.source.path and spans(cls.node, f.line)
    )
    project, reach = models.project, Reach(models.project, [cls])
    for source in reach.statements:
        for reference in source.references:
            call = reference.call
            if (
                call
                and any(k.arg == "max_seq_len" for k in call.keywords)
                and reach.covers(source, reference.line)
            ):
                name = project.resolve_reference(source, reference).external
                if old_stack.replacement(name) == "add_time_dimension":
                    message = f"{cls.name}: it calls add_time_dimension(max_seq_len=...)"
                    yield Finding(source.path, reference.line, codes.REMOVED_KEYWORD, message)


def _patients(
    models: Models, path: Path, wanted: set[Path], names: Sequence[str]
) -> list[tuple[Target, Class | None]]:
    """The classes under `path`, and those named as `pkg.mod:Class` from elsewhere."""
    contents = contents_of(models.project)
    patients: list[tuple[Target, Class | None]] = [
        (target_for(cls, models, contents, cls.source.path), cls)
        for cls in models.graph
        if cls.source.path in wanted and _is_patient(models, cls)
    ]
    folder = path if path.is_dir() else path.parent
    for module, _, qualname in (name.partition(":") for name in names):
        if qualname and not any(target.module == module for target, _ in patients):
            patients.append(
                (Target(path, qualname, None, module, [str(folder)], contents, contents), None)
            )
    chosen = select([target for target, _ in patients], names)
    return [patient for patient in patients if patient[0] in chosen]


def _examine_one(
    models: Models,
    target: Target,
    cls: Class | None,
    job_of: Callable[[Target], Job],
    policies: dict[str, Job],
) -> tuple[Examination, list[Finding], Attempt | None]:
    is_legacy = cls is not None and models.status(cls) in (Status.PORTABLE, Status.REFUSED)
    task = {"task": "migrate.doctor.job:run", "is_legacy": is_legacy, "path": str(target.path)}

    def run(target: Target) -> Attempt:
        job = job_of(target)
        return run_with_policy(job | task, policies, partial(run_job, timeout=job["timeout"]))

    attempt, remarks = (
        (None, [])
        if target.obstacle
        else first_that_runs(target, run, lambda a: a.result.get("error"))
    )
    result: dict[str, Any] = attempt.result if attempt else {"error": target.obstacle}
    findings = list(_by_reading(models, cls)) if cls else []
    if attempt and "q_heads" in attempt.settings["model_config"]:
        findings = [finding for finding in findings if finding.code != codes.NO_VALUE_FUNCTION]
    findings += [Finding(**f | {"path": Path(f["path"])}) for f in result.get("findings", [])]
    findings = [finding for finding in findings if not is_accepted(models.project, finding)]

    notes = [f"It did not run: {result['error']}"] if "error" in result else result["notes"]
    if any(finding.rule.level is Level.MANUAL for finding in findings):
        status = FAULTY
    elif result.get("abstract") and target.heirs:
        status, notes = ABSTRACT, ["Its code is examined in its subclasses."]
    else:
        status = NOT_CHECKED if "error" in result else HEALTHY
    notes = [attempt.note, *notes] if attempt and attempt.note else notes
    notes += remarks
    found = sorted({finding.code for finding in findings})
    return Examination(target.path, target.qualname, status, found, notes), findings, attempt


def examine(
    path: Path, names: Sequence[str], exclude: list[str], settings: Settings, progress: Progress
) -> tuple[list[Examination], list[Finding]]:
    project, wanted = surroundings(path, exclude), set(discover([path], exclude).code)
    models = Models(project)
    patients = _patients(models, path, wanted, names)
    findings = {finding for file, finding in project.problems.items() if file in wanted}
    if not patients and not findings:
        raise MigrateError(
            f"There is no model or RLModule in {path}. Name one with --class pkg.mod:Class."
        )
    examined, is_checkpoint_used = [], False
    with tempfile.TemporaryDirectory(prefix="migrate-") as scratch:
        policies = settings.policies(Path(scratch))
        targets = with_found_settings([target for target, _ in patients], path, exclude)
        patients = [(target, cls) for target, (_, cls) in zip(targets, patients, strict=True)]
        for target, cls in progress(patients, "Examining"):
            job_of = partial(
                job_for, contents=target.ported, settings=settings, scratch=Path(scratch)
            )
            examination, own, attempt = _examine_one(models, target, cls, job_of, policies)
            is_checkpoint_used |= attempt is not None and not attempt.misfit
            examined.append(examination)
            findings.update(own)
    if policies and not is_checkpoint_used:
        examined = [replace(e, status=NOT_CHECKED) if e.status == HEALTHY else e for e in examined]
    return examined, sorted(findings)
