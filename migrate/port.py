"""Plans a migration in memory: the new content of each file, and what is left to do."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from migrate import checks, codes
from migrate.analysis.class_plan import classes_to_rewrite, plan_class
from migrate.analysis.import_plan import plan_imports
from migrate.analysis.models import Models, Status
from migrate.analysis.reach import imported_sources
from migrate.analysis.swaps import Swaps
from migrate.checks.undefined import undefined_references
from migrate.codes import Finding, Level
from migrate.errors import MigrateError
from migrate.project.discover import discover, enclosing_package
from migrate.project.index import Project, import_bindings
from migrate.project.source import Source
from migrate.project.store import Change
from migrate.rewrite.emitter import rewrite, why_not_rewritable
from migrate.rewrite.todos import is_accepted, with_todos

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


@dataclass
class Migration:
    file_count: int
    changes: list[Change] = field(default_factory=list)
    classes: list[ClassResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def edits(self) -> list[Change]:
        return [change for change in self.changes if change.before != change.after]

    def with_lines_before(self) -> Migration:
        """The same results, with line numbers of the files as they are on disk."""
        maps = {change.path: _line_map(change) for change in self.edits}

        def moved(items: list[Any]) -> list[Any]:
            return [replace(x, line=maps.get(x.path, {}).get(x.line, x.line)) for x in items]

        return replace(self, classes=moved(self.classes), findings=moved(self.findings))


def load_project(
    paths: Sequence[Path], exclude: Sequence[str] = ()
) -> tuple[Project, list[Finding]]:
    found = discover(paths, exclude)
    packages = {package for package in map(enclosing_package, paths) if package}
    siblings = [file for path in paths if path.is_file() for file in path.parent.glob("*.py")]
    neighbours = [*discover(sorted(packages)).files, *sorted(filter(Path.is_file, siblings))]
    return Project(found.files, dict.fromkeys(neighbours)), found.findings


def plan_migration(
    paths: Sequence[Path],
    exclude: Sequence[str] = (),
    enabled: Callable[[str], bool] = lambda code: True,
    progress: Progress = lambda items, label: items,
) -> Migration:
    project, findings = load_project(paths, exclude)
    for path in progress(list(project.files), "Reading"):
        project.source(path)
    models = Models(project, why_not_rewritable)
    ported = [model.cls for model in models.inside(Status.PORTABLE) if enabled(codes.PORT)]
    ports = models.inside(Status.PORTABLE, Status.PORTED)
    sources = imported_sources(project, (model.cls.source for model in ports))
    contents = dict(_rewrite_all(models, sources, enabled, progress, findings))

    after = project.with_contents(contents)
    for path in contents:
        _check_output(project, after, path)
    models_after = Models(after, why_not_rewritable) if contents else models
    findings += [finding for path, finding in project.problems.items() if path in project.files]
    findings += checks.find_all(models_after)
    findings = sorted({f for f in findings if enabled(f.code) and not is_accepted(after, f)})

    to_mark: dict[Path, list[Finding]] = {}
    for finding in findings:
        is_about_code = not finding.code.startswith("M4") and finding.path in project.files
        if finding.rule.level is Level.MANUAL and is_about_code:
            to_mark.setdefault(finding.path, []).append(finding)
    contents |= {path: with_todos(_loaded(after, path), marks) for path, marks in to_mark.items()}

    migration = Migration(len(project.files), findings=findings)
    # `verify` needs the legacy version of every file that a port runs, changed or not.
    kept = {source.path for source in imported_sources(project, (cls.source for cls in ported))}
    for path in sorted(kept | contents.keys()):
        before = _loaded(project, path).data
        if path in kept or contents[path] != before:
            names = tuple(cls.qualname for cls in ported if cls.source.path == path)
            migration.changes.append(Change(path, before, contents.get(path, before), names))
    fresh = {(cls.source.path, cls.qualname) for cls in ported}
    for model in models_after.inside():
        path, name = model.cls.source.path, model.cls.qualname
        status = "ported" if (path, name) in fresh else "already ported"
        code = model.refusal.code if model.refusal else None
        status = status if model.status is Status.PORTED else "not ported"
        migration.classes.append(ClassResult(path, model.cls.node.lineno, name, status, code))
    return migration


def _rewrite_all(
    models: Models,
    sources: list[Source],
    enabled: Callable[[str], bool],
    progress: Progress,
    findings: list[Finding],
) -> Iterator[tuple[Path, bytes]]:
    classes = classes_to_rewrite(models) if enabled(codes.PORT) else []
    swaps = Swaps(models, sources, enabled)
    for source in progress(sources, "Rewriting"):
        plans = [plan_class(models, cls) for cls in classes if cls.source is source]
        imports = plan_imports(swaps, source)
        gym = enabled(codes.GYM) and any(map(_is_gym_import, import_bindings(source)))
        if plans or gym or not imports.is_empty:
            if obstacle := why_not_rewritable(source):
                findings.append(obstacle)
            elif (data := rewrite(source, plans, imports, gym)) != source.data:
                yield source.path, data


def _is_gym_import(binding: Any) -> bool:
    node = binding.statement
    name = (
        binding.alias.name
        if isinstance(node, ast.Import)
        else "." * node.level + (node.module or "")
    )
    return name.partition(".")[0] == "gym"


def _loaded(project: Project, path: Path) -> Source:
    source = project.source(path)
    assert source is not None
    return source


def _check_output(before: Project, after: Project, path: Path) -> None:
    """A fault of ours must never reach the user's files."""
    source = after.source(path)
    if source is None:
        problem = after.problems[path].message
    else:
        known = {ref.parts[0] for ref in undefined_references(before, _loaded(before, path))}
        new = {ref.parts[0] for ref in undefined_references(after, source)} - known
        if not new:
            return
        problem = f"{min(new)} would be undefined"
    raise MigrateError(
        f"Rewriting {path} went wrong ({problem}), so nothing was written. This is a fault in "
        "migrate: please report it, and leave the file out with --exclude."
    )


def _line_map(change: Change) -> dict[int, int]:
    old, new = change.before.splitlines(), change.after.splitlines()
    lines = {}
    for _, first, last, new_first, new_last in difflib.SequenceMatcher(
        None, old, new
    ).get_opcodes():
        for offset in range(new_last - new_first):
            lines[new_first + offset + 1] = max(min(first + offset + 1, last), 1)
    return lines
