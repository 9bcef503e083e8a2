"""Plans a migration in memory: the new content of each file, and what is left to do."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from migrate import checks
from migrate.analysis.reach import imported_sources
from migrate.codes import Finding, Level
from migrate.port_classes import ClassResult, Progress, loaded, port_classes
from migrate.project.discover import discover, enclosing_package
from migrate.project.index import Project
from migrate.project.store import Change
from migrate.rewrite.todos import is_accepted, with_todos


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
    ports = port_classes(project, enabled, progress)
    findings += ports.findings
    contents = dict(ports.contents)

    models_after = ports.models
    after = models_after.project
    findings += [finding for path, finding in project.problems.items() if path in project.files]
    findings += checks.find_all(models_after)
    findings = sorted({f for f in findings if enabled(f.code) and not is_accepted(after, f)})

    to_mark: dict[Path, list[Finding]] = {}
    for finding in findings:
        is_about_code = not finding.code.startswith("M4") and finding.path in project.files
        if finding.rule.level is Level.MANUAL and is_about_code:
            to_mark.setdefault(finding.path, []).append(finding)
    contents |= {path: with_todos(loaded(after, path), marks) for path, marks in to_mark.items()}

    migration = Migration(len(project.files), findings=findings)
    # `verify` needs the legacy version of every file that a port runs, changed or not.
    kept = {source.path for source in imported_sources(project, (c.source for c in ports.ported))}
    for path in sorted(kept | contents.keys()):
        before = loaded(project, path).data
        if path in kept or contents[path] != before:
            names = tuple(cls.qualname for cls in ports.ported if cls.source.path == path)
            migration.changes.append(Change(path, before, contents.get(path, before), names))
    migration.classes = ports.results(models_after)
    return migration


def _line_map(change: Change) -> dict[int, int]:
    old, new = change.before.splitlines(), change.after.splitlines()
    lines = {}
    for _, first, last, new_first, new_last in difflib.SequenceMatcher(
        None, old, new
    ).get_opcodes():
        for offset in range(new_last - new_first):
            lines[new_first + offset + 1] = max(min(first + offset + 1, last), 1)
    return lines
