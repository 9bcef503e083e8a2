"""Finds the classes to examine, reads them, and has a child process run each."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from migrate import codes
from migrate.codes import Finding, Level
from migrate.codes.errors import MigrateError
from migrate.edit.todos import is_accepted
from migrate.files.discover import discover
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Models, Status
from migrate.models.checks import training, undefined, unported
from migrate.pipeline import Progress
from migrate.sandbox.child.job import Job
from migrate.sandbox.found import with_found_settings
from migrate.sandbox.process import run_job
from migrate.sandbox.runner import NOT_CHECKED, Attempt, Runner, running
from migrate.sandbox.script import Command, parse_command, script_job
from migrate.sandbox.settings import Settings
from migrate.sandbox.targets import Target, contents_of, select, surroundings, target_for
from migrate.source.classes import Class
from migrate.source.reach import Reach
from migrate.source.scopes import spans

HEALTHY, FAULTY, ABSTRACT = "healthy", "faulty", "abstract"

#: What the codemod finds by reading that also explains a model that does not run.
_BY_READING = (
    codes.BROKEN_CONSTRUCTOR,
    codes.NOT_A_MODULE,
    codes.NO_VALUE_FUNCTION,
    codes.UNDEFINED,
)

_FORWARD_METHODS = ("_forward", "_forward_train", "_forward_inference", "_forward_exploration")


@dataclass(frozen=True)
class Examination:
    path: Path
    name: str
    status: str
    codes: list[str]
    notes: list[str]


def _package(name: str) -> str:
    return name.partition(".")[0]


def _modules_and_models(models: Models, files: set[Path]) -> list[Class]:
    """Only importing a base that the project does not define shows whether it is an RLModule."""
    classes = [cls for cls in models.graph if cls.source.path in files]
    bases = {name for cls in classes if cls not in models.by_class for name in cls.externals}
    asked = sorted(b for b in bases if "." in b and _package(b) not in sys.stdlib_module_names)
    is_module: dict[str, bool] = {}
    # A job for each package, since importing one may hang or crash.
    for _, names in groupby(asked, _package):
        job = Job("migrate.doctor.job:modules_among", arguments={"names": list(names)})
        is_module |= run_job(job).get("is_module", {})

    def is_examined(cls: Class) -> bool:
        if model := models.by_class.get(cls):
            return model.refusal is None or model.refusal.code != codes.TENSORFLOW
        # A module whose base is gone must be reported, and not passed over.
        lost = [name for name in cls.externals if name in asked and name not in is_module]
        has_forward = any(map(cls.find_method, _FORWARD_METHODS))
        looks_like_one = any(has_forward or "rl_module" in name for name in lost)
        return any(map(is_module.get, cls.externals)) or looks_like_one

    return list(filter(is_examined, classes))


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
            has_keyword = call and any(k.arg == "max_seq_len" for k in call.keywords)
            if has_keyword and reach.covers(source, reference.line):
                name = project.resolve_reference(source, reference).external
                if old_stack.replacement(name) == "add_time_dimension":
                    message = f"{cls.name}: it calls add_time_dimension(max_seq_len=...)"
                    yield Finding(source.path, reference.line, codes.REMOVED_KEYWORD, message)


def _targets(models: Models, path: Path, files: set[Path], names: Sequence[str]) -> list[Target]:
    """The classes in `files`, and those named as `pkg.mod:Class` from elsewhere."""
    contents = contents_of(models.project)
    classes = _modules_and_models(models, files)
    targets = [target_for(cls, models, contents, cls.source.path) for cls in classes]
    folder = path if path.is_dir() else path.parent
    for module, _, qualname in (name.partition(":") for name in names):
        if qualname and not any(target.module == module for target in targets):
            targets.append(Target(path, qualname, None, module, [str(folder)], contents, contents))
    return select(targets, names)


def _examine_one(
    models: Models, target: Target, runner: Runner
) -> tuple[Examination, list[Finding]]:
    cls, attempt = target.cls, Attempt({"error": target.skip_reason}, {"model_config": {}})
    if not target.skip_reason:
        job = runner.job("migrate.doctor.job:run", target, target.ported, path=str(target.path))
        is_legacy = cls is not None and models.status(cls) in (Status.PORTABLE, Status.REFUSED)
        attempt = runner.attempt(replace(job, is_legacy=is_legacy), target)
    return _judged(models, target, attempt)


def _judged(models: Models, target: Target, attempt: Attempt) -> tuple[Examination, list[Finding]]:
    cls, result = target.cls, attempt.result
    findings = list(_by_reading(models, cls)) if cls else []
    if "q_heads" in attempt.settings["model_config"]:
        findings = [finding for finding in findings if finding.code != codes.NO_VALUE_FUNCTION]
    findings += [Finding(**f | {"path": Path(f["path"])}) for f in result.get("findings", [])]
    findings = [finding for finding in findings if not is_accepted(models.project, finding)]

    notes = [f"It did not run: {result['error']}"] if "error" in result else result["notes"]
    if any(finding.rule.level is Level.MANUAL for finding in findings):
        status = FAULTY
    elif result.get("abstract") and target.subclasses:
        status, notes = ABSTRACT, ["Its code is examined in its subclasses."]
    else:
        status = NOT_CHECKED if "error" in result else HEALTHY
    notes = [*attempt.checkpoint_notes, *notes, *attempt.config_notes]
    found = sorted({finding.code for finding in findings})
    return Examination(target.path, target.qualname, status, found, notes), findings


def _of_script(
    models: Models, command: Command, settings: Settings
) -> Iterator[tuple[Examination, list[Finding]]]:
    with script_job(
        command, "migrate.doctor.script_job:run", settings.general | settings.flags
    ) as job:
        found = run_job(job)
    if "error" in found:
        raise MigrateError(f"{command.text} cannot be examined: {found['error']}")

    def in_project(path: str) -> Path:
        is_users = path.startswith(job.copy)
        return command.project / (Path(path).relative_to(job.copy) if is_users else command.file)

    classes = {(cls.source.path, cls.qualname): cls for cls in models.graph}
    for result in found["modules"]:
        path, policy = in_project(result["path"]), result["policy"]
        for finding in result.get("findings", ()):
            finding["path"] = in_project(finding["path"])
        name = result["qualname"] + f" for {policy}" * (policy != "default_policy")
        target = Target(path, name, None, cls=classes.get((path, result["qualname"])))
        yield _judged(models, target, Attempt(result, {"model_config": result["model_config"]}))


def examine(
    path: Path, names: Sequence[str], exclude: list[str], settings: Settings, progress: Progress
) -> tuple[list[Examination], list[Finding]]:
    project, wanted = surroundings(path, exclude), set(discover([path], exclude).code)
    models = Models(project)
    if settings.script is not None and not names:
        results = list(_of_script(models, parse_command(settings.script, path), settings))
        return [one for one, _ in results], sorted({f for _, own in results for f in own})
    targets = _targets(models, path, wanted, names)
    findings = {finding for file, finding in project.problems.items() if file in wanted}
    if not targets and not findings:
        raise MigrateError(
            f"There is no model or RLModule in {path}. Name one with --class pkg.mod:Class."
        )
    examined = []
    with running(settings) as runner:
        for target in progress(with_found_settings(targets, path, exclude), "Examining"):
            examination, own = _examine_one(models, target, runner)
            examined.append(examination)
            findings.update(own)
    if runner.is_checkpoint_unused:
        examined = [replace(e, status=NOT_CHECKED) if e.status == HEALTHY else e for e in examined]
    return examined, sorted(findings)
