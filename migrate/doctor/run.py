"""Finds the classes to examine, reads them, and has a child process run each."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from migrate import codes
from migrate.analysis import old_stack
from migrate.analysis.models import Models, Status
from migrate.analysis.reach import Reach
from migrate.checks import training, undefined, unported
from migrate.codes import Finding, Level
from migrate.errors import MigrateError
from migrate.port import Progress
from migrate.project.classes import Class
from migrate.project.discover import discover
from migrate.project.scopes import spans
from migrate.rewrite.todos import is_accepted
from migrate.verify.isolate import run_job
from migrate.verify.run import NOT_CHECKED, job_for, select
from migrate.verify.settings import Settings
from migrate.verify.targets import Target, contents_of, surroundings, target_for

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
    #: "healthy", "faulty" or "not checked"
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
        for reference in project.references(source):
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


def examine(
    path: Path, names: Sequence[str], exclude: list[str], settings: Settings, progress: Progress
) -> tuple[list[Examination], list[Finding]]:
    project, wanted = surroundings(path, exclude), set(discover([path], exclude).files)
    models, contents = Models(project, lambda source: None), contents_of(project)
    classes = [
        cls for cls in models.graph if cls.source.path in wanted and _is_patient(models, cls)
    ]
    patients: list[tuple[Target, Class | None]] = [
        (target_for(c, models, contents, c.source.path), c) for c in classes
    ]
    for name in names:
        module, _, qualname = name.partition(":")
        if qualname and not any(target.module == module for target, _ in patients):
            folder = path if path.is_dir() else path.parent
            patients.append((Target(path, qualname, None, module, [str(folder)], contents), None))
    findings = [finding for file, finding in project.problems.items() if file in wanted]
    if not patients and not findings:
        raise MigrateError(
            f"There is no model or RLModule in {path}. Name one with --class pkg.mod:Class."
        )
    chosen = select([target for target, _ in patients], names)

    results = {}
    with tempfile.TemporaryDirectory(prefix="migrate-") as scratch:
        for target, cls in progress([p for p in patients if p[0] in chosen], "Examining"):
            job = job_for(target, contents, settings, Path(scratch))
            is_legacy = cls is not None and models.status(cls) in (Status.PORTABLE, Status.REFUSED)
            job |= {
                "task": "migrate.doctor.job:run",
                "is_legacy": is_legacy,
                "path": str(target.path),
            }
            result = {"error": target.obstacle} if target.obstacle else run_job(job, job["timeout"])
            own = list(_by_reading(models, cls)) if cls else []
            own += [Finding(**{**f, "path": Path(f["path"])}) for f in result.get("findings", [])]
            own = [
                f
                for f in own
                if not (f.path in contents and (s := project.source(f.path)) and is_accepted(s, f))
            ]
            faulty = any(finding.rule.level is Level.MANUAL for finding in own)
            status = "faulty" if faulty else NOT_CHECKED if "error" in result else "healthy"
            notes = (
                result["notes"] if "error" not in result else [f"It did not run: {result['error']}"]
            )
            examination = Examination(
                target.path, target.qualname, status, sorted({f.code for f in own}), notes
            )
            results[target.module, target.qualname, target.path] = (
                examination,
                target,
                result.get("abstract", False),
            )
            findings += own

    ran = {key[:2] for key, (one, _, _) in results.items() if one.status != NOT_CHECKED}
    examined = [
        replace(one, status="healthy", notes=["Abstract, so examined only through its subclasses."])
        if abstract and one.status == NOT_CHECKED and not ran.isdisjoint(target.heirs)
        else one
        for one, target, abstract in results.values()
    ]
    return examined, sorted(set(findings))
