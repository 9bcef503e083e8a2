"""Rewrites a project's legacy classes, and the files that they import, in memory."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis import old_stack
from migrate.models.analysis.forms import form_of
from migrate.models.analysis.models import Models, Status
from migrate.models.analysis.swaps import Swaps
from migrate.models.checks.undefined import undefined_references
from migrate.models.direct.hierarchy import FAULT
from migrate.models.direct.simplify import simplify
from migrate.models.general.classes import classes_to_rewrite
from migrate.models.general.files import lower_files
from migrate.source.classes import Class
from migrate.source.concrete import why_not_rewritable
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.reach import imported_sources

#: Wraps a list to show progress under a label.
Progress = Callable[[Sequence[Any], str], Iterable[Any]]


@dataclass(frozen=True)
class ClassResult:
    path: Path
    line: int
    name: str
    #: "ported", "already ported" or "not ported"
    status: str
    code: str | None = None
    #: "direct", "mixed" or "general", for a ported class.
    form: str | None = None
    #: What kept it from the direct form.
    obstacles: tuple[str, ...] = ()


@dataclass(frozen=True)
class Ports:
    #: The files that changed.
    contents: dict[Path, bytes]
    #: The project as it is with those contents.
    models: Models
    #: The classes that this run ported, as they were before.
    ported: list[Class]
    findings: list[Finding]
    #: (file, qualified name) -> what kept the class from the direct form.
    obstacles: dict[tuple[Path, str], tuple[str, ...]]

    def results(self, final: Models) -> list[ClassResult]:
        """One result for each model, with its line in `final`."""
        fresh = set(map(_key, self.ported))
        results = []
        for model in final.inside():
            path, name = model.cls.source.path, model.cls.qualname
            status = "ported" if (path, name) in fresh else "already ported"
            code = model.refusal.code if model.refusal else None
            status = status if model.status is Status.PORTED else "not ported"
            form = form_of(model.cls) if model.status is Status.PORTED else None
            obstacles = self.obstacles.get((path, name), ())
            line = model.cls.node.lineno
            results.append(ClassResult(path, line, name, status, code, form, obstacles))
        return results


def port_classes(project: Project, enabled: Callable[[str], bool], progress: Progress) -> Ports:
    models = Models(project, why_not_rewritable)
    ported = [model.cls for model in models.inside(Status.PORTABLE) if enabled(codes.PORT)]
    ports = models.inside(Status.PORTABLE, Status.PORTED)
    owners = [model.cls.source for model in ports] + _with_distributions(models)
    sources = imported_sources(project, owners)
    classes = classes_to_rewrite(models) if enabled(codes.PORT) else []
    lowered = lower_files(Swaps(models, sources, enabled), progress(sources, "Rewriting"), classes)
    contents, findings = lowered.contents, lowered.findings
    after = project.with_contents(contents)
    check_output(project, after, contents)
    models_after = Models(after, why_not_rewritable) if contents else models
    general = Ports(contents, models_after, ported, findings, {})
    return _simplified(project, general) if ported and enabled(codes.DIRECT_FORM) else general


def _with_distributions(models: Models) -> list[Source]:
    """The files that define or register an action distribution."""
    project = models.project
    sources = [
        cls.source
        for cls in models.graph
        if any(old_stack.replacement(name) in old_stack.DISTRIBUTIONS for name in cls.externals)
    ]
    sources += project.mentioning("register_custom_action_dist")
    return [source for source in sources if source.path in project.files]


def _simplified(original: Project, general: Ports) -> Ports:
    names = set(map(_key, general.ported))
    classes = (model.cls for model in general.models.inside(Status.PORTED))
    simplified = simplify(general.models, [cls for cls in classes if _key(cls) in names])
    after = general.models.project.with_contents(simplified.contents)
    try:
        check_output(original, after, simplified.contents)
    except FaultyOutput as error:
        reason = f"The old methods stay because {FAULT} (in {error.findings[0].path.name})."
        return replace(general, obstacles=dict.fromkeys(names, (reason,)))
    models = Models(after, why_not_rewritable) if simplified.contents else general.models
    contents = general.contents | simplified.contents
    return replace(general, contents=contents, models=models, obstacles=simplified.obstacles)


def _key(cls: Class) -> tuple[Path, str]:
    return cls.source.path, cls.qualname


class FaultyOutput(Exception):
    def __init__(self, findings: list[Finding]) -> None:
        self.findings = findings


def check_output(before: Project, after: Project, paths: Iterable[Path]) -> None:
    """A fault of ours must never reach the user's files."""
    problems = ((path, _problem(before, after, path)) for path in paths)
    if found := [Finding(path, 1, codes.FILE_LEFT, text) for path, text in problems if text]:
        raise FaultyOutput(found)


def _problem(before: Project, after: Project, path: Path) -> str | None:
    if (source := after.source(path)) is None:
        return after.problems[path].message
    known = {ref.parts[0] for ref in undefined_references(before[path])}
    new = {ref.parts[0] for ref in undefined_references(source)} - known
    return f"{min(new)} would be undefined" if new else None
