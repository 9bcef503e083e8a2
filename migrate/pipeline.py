"""Plans a migration in memory: the new content of each file, and what is left to do."""

from __future__ import annotations

import gc
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from migrate import codes
from migrate.codes import Finding, Level
from migrate.configs.analysis import Analysis
from migrate.configs.files.check import check as check_data_file
from migrate.configs.files.read import DataFile, read_data_file
from migrate.configs.files.rewrite import key_finder, rewrite_data_files
from migrate.configs.runs import algorithms_of, find_runs
from migrate.edit.line_map import line_map
from migrate.edit.tidy import Tidier
from migrate.edit.todos import is_accepted_in, with_todos
from migrate.files.discover import Discovered, discover, enclosing_package, is_among
from migrate.files.store import Change
from migrate.files.text import decode
from migrate.models.analysis.models import Models
from migrate.models.checks import check_models
from migrate.models.port import ClassResult, FaultyOutput, Progress, port_classes
from migrate.scripts.checks import check_scripts
from migrate.scripts.dependencies.files import Dependencies
from migrate.scripts.entry_points import training_scripts
from migrate.scripts.old_version import OldVersion, old_version, stated_version
from migrate.scripts.rewrite import rewrite_scripts
from migrate.source.collect import grouped
from migrate.source.concrete import why_not_rewritable, with_a_deep_stack
from migrate.source.file import Source, read_source
from migrate.source.index import Project
from migrate.source.reach import imported_sources


@dataclass
class Migration:
    file_count: int
    changes: list[Change] = field(default_factory=list)
    classes: list[ClassResult] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: Set if scripts were rewritten.
    written_for: OldVersion | None = None
    #: The files that start training when they are run, the likeliest first.
    scripts: list[Path] = field(default_factory=list)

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
    return Project(found.code, _neighbours(paths)), found.findings


def _neighbours(paths: Sequence[Path]) -> Iterable[Path]:
    packages = {package for package in map(enclosing_package, paths) if package}
    siblings = [file for path in paths if path.is_file() for file in path.parent.glob("*.py")]
    return dict.fromkeys(
        [*discover(sorted(packages)).files, *sorted(filter(Path.is_file, siblings))]
    )


def _misnamed(paths: Iterable[Path]) -> Iterator[Finding]:
    for path in paths:
        suffix = path.suffix.lower()
        message = f"its extension must be {suffix}, in lower case; rename it"
        if suffix in (".py", ".ipynb"):
            if b"rllib" in path.read_bytes():
                yield Finding(path, 1, codes.UNPARSABLE, message)
        elif (file := read_data_file(path)) and (file.configs or file.problem):
            yield Finding(path, 1, codes.UNREAD_CODE, message)


class _Files:
    """The files as they would be if the migration ended here."""

    def __init__(self, original: Project, models: Models, data_files: Iterable[Path]) -> None:
        self.original = original
        self.analysis = Analysis(models)
        self.contents: dict[Path, bytes] = {}
        self.data_files = {file.path: file for file in map(read_data_file, data_files) if file}
        self.data_before = {path: file.data for path, file in self.data_files.items()}

    @property
    def project(self) -> Project:
        return self.analysis.models.project

    def update(self, contents: Mapping[Path, bytes]) -> None:
        self.contents |= contents
        code = {path: data for path, data in contents.items() if path not in self.data_files}
        for path in contents.keys() - code.keys():
            self.data_files[path] = self.data_files[path].rewritten(contents[path])
        if code:
            self.analysis = Analysis(Models(self.project.with_contents(code), why_not_rewritable))

    def file(self, path: Path) -> Source | DataFile | None:
        return (
            self.project.source(path) if path in self.project.files else self.data_files.get(path)
        )

    def before(self, path: Path) -> bytes:
        return self.data_before.get(path) or self.original[path].data

    def key_finder(self) -> Callable[[str], bool]:
        return key_finder([source.text for source in self.project.sources(neighbours=True)])

    def rename_in_data_files(self, enabled: Callable[[str], bool]) -> None:
        """A key stays where, without it, the next run would overlook a step that is left."""
        files, is_named, kept = self.data_files, self.key_finder(), set[str]()
        if self.analysis.is_adapted:  # Then results have their old keys.
            kept |= {key.value for file in files.values() for key, _ in file.stop_conditions}

        def steps(file: DataFile | None) -> set[Finding]:
            found = check_data_file(file, self.analysis, is_named) if file else ()
            return {f for f in found if enabled(f.code) and not is_accepted_in(file, f)}

        def hides_a_step(path: Path, data: bytes) -> bool:
            return not steps(files[path].rewritten(data)) <= steps(read_data_file(path, data))

        while True:
            contents = dict(
                rewrite_data_files(
                    [*files.values()], self.analysis.classes, is_named, enabled, kept
                )
            )
            hiding = [files[path] for path, data in contents.items() if hides_a_step(path, data)]
            if not (more := {key for file in hiding for key in file.telling_keys} - kept):
                return self.update(contents)
            kept |= more

    def findings(self, earlier: list[Finding], enabled: Callable[[str], bool]) -> list[Finding]:
        problems = self.original.problems
        found = [*earlier, *(problems[path] for path in problems if path in self.original.files)]
        runs = cache(lambda: find_runs(self.analysis, list(self.data_files.values())))
        found += check_models(self.analysis.models, lambda cls: algorithms_of(cls, runs()))
        found += check_scripts(self.analysis)
        is_named = self.key_finder()
        for file in self.data_files.values():
            found += check_data_file(file, self.analysis, is_named)
        return sorted(
            {f for f in found if enabled(f.code) and not is_accepted_in(self.file(f.path), f)}
        )

    def with_todos(self, findings: list[Finding]) -> dict[Path, bytes]:
        manual = (f for f in findings if f.rule.level is Level.MANUAL)
        by_path = grouped((f.path, f) for f in manual if not f.code.startswith("M4"))
        files = filter(None, map(self.file, by_path))
        marked = ((file, with_todos(file, by_path[file.path])) for file in files)
        return {file.path: data for file, data in marked if data != file.data}


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Syntax trees stay to the end, and searching them for garbage takes longer than parsing."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_garbage_collection()
def plan_migration(
    paths: Sequence[Path],
    exclude: Sequence[str] = (),
    enabled: Callable[[str], bool] = lambda code: True,
    progress: Progress = lambda items, label: items,
    from_version: str | None = None,
    left_out: Collection[Path] = (),
) -> Migration:
    """What is excluded may still be read for its definitions, but not what is `left_out`."""
    found = discover(paths, exclude, left_out)
    neighbours = [path for path in _neighbours(paths) if not is_among(path, left_out)]
    while True:
        try:
            return with_a_deep_stack(
                partial(_plan, found, paths, neighbours, enabled, progress, from_version)
            )
        except FaultyOutput as error:
            found.findings += error.findings


def _plan(
    found: Discovered,
    paths: Sequence[Path],
    neighbours: Sequence[Path],
    enabled: Callable[[str], bool],
    progress: Progress,
    from_version: str | None,
) -> Migration:
    dependencies = Dependencies(found.dependency_files)
    stated = stated_version(from_version, dependencies.ray_version)
    # A file that cannot be rewritten is read like one outside the migrated path.
    left = [finding.path for finding in found.findings if finding.code == codes.FILE_LEFT]
    project = Project(
        [path for path in found.code if path not in left],
        dict.fromkeys([*left, *neighbours]),
    )
    for path in progress(list(project.files), "Reading"):
        project.source(path)
    ports = port_classes(project, enabled, progress)
    state = _Files(project, ports.models, found.data_files)
    state.contents |= ports.contents
    tidier = Tidier(project)
    state.update(tidier.tidied(ports.contents))

    data_files = list(state.data_files.values())
    is_old = bool(ports.ported) or any(file.shows_old_stack for file in data_files)
    version = old_version(project, [s.path for s in state.analysis.scripts], stated, paths)
    scripts = rewrite_scripts(
        state.analysis, enabled, is_old, [f.text for f in data_files], stated, version
    )
    state.update(scripts.contents | tidier.tidied(scripts.contents))
    state.rename_in_data_files(enabled)

    earlier = [*found.findings, *_misnamed(found.misnamed), *ports.findings, *scripts.findings]
    listed: list[Change] = []
    if enabled(codes.DEPENDENCIES) and any(
        "rlmodule_rnn" in s.text for s in state.project.sources()
    ):
        for path, outcome in dependencies.edited():
            if isinstance(outcome, Finding):
                earlier.append(outcome)
            elif path not in state.contents:
                listed.append(Change(path, dependencies.before[path], outcome))
    findings = state.findings(earlier, enabled)
    for _ in range(3):
        marked = state.with_todos(findings)
        tidied = marked | tidier.tidied(marked)
        if all(len(tidied[p].splitlines()) == len(data.splitlines()) for p, data in marked.items()):
            state.contents |= tidied
            break
        # Lines have moved, and the findings on them.
        for path, data in marked.items():
            lines = _line_map(Change(path, tidied[path], data))
            earlier = [
                replace(f, line=lines.get(f.line, f.line)) if f.path == path else f for f in earlier
            ]
        state.update(tidied)
        findings = state.findings(earlier, enabled)

    migration = Migration(len(found.code), findings=findings)
    if scripts.contents and any(group.is_for_rllib for group in state.analysis.groups):
        migration.written_for = version
    migration.scripts = training_scripts(state.analysis)
    # `verify` needs the legacy version of every file that a port runs, changed or not.
    kept = {source.path for source in imported_sources(project, (c.source for c in ports.ported))}
    for path in sorted(kept | state.contents.keys()):
        before = state.before(path)
        after = state.contents.get(path, before)
        if path in kept or after != before:
            names = tuple(cls.qualname for cls in ports.ported if cls.source.path == path)
            migration.changes.append(Change(path, before, after, names))
    by_path = {change.path: change for change in (*migration.changes, *listed)}
    migration.changes = [by_path[path] for path in sorted(by_path)]
    migration.classes = ports.results(state.analysis.models)
    return migration


def _line_map(change: Change) -> dict[int, int]:
    def lines(data: bytes) -> list[bytes]:
        is_notebook = change.path.suffix == ".ipynb"
        text = read_source(change.path, data).text if is_notebook else decode(data)[1]
        return text.encode().splitlines()

    return line_map(lines(change.before), lines(change.after))
