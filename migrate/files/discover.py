"""Finds the Python files, notebooks and config files under the given paths."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from migrate import codes
from migrate.codes import Finding
from migrate.codes.errors import MigrateError
from migrate.files.excluding import is_valid_pattern, readings
from migrate.files.text import read_text

_NEVER = {"__pycache__", "node_modules", "site-packages", "dist-packages"}

_SUFFIXES = (".py", ".ipynb", ".yaml", ".yml", ".json")
_OF_DEPENDENCIES = (".txt", ".in", ".toml", ".cfg")

_Ignores = list[tuple[Path, GitIgnoreSpec]]


@dataclass
class Discovered:
    files: list[Path] = field(default_factory=list)
    notebooks: list[Path] = field(default_factory=list)
    data_files: list[Path] = field(default_factory=list)
    #: Files such as `TRAIN.PY`, which are not read.
    misnamed: list[Path] = field(default_factory=list)
    #: Those that may list what to install.
    dependency_files: list[Path] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    #: Every entry of the folders that were read, skipped or not.
    seen: list[Path] = field(default_factory=list)

    @property
    def code(self) -> list[Path]:
        return [*self.files, *self.notebooks]

    def add(self, path: Path) -> None:
        if path.suffix in (*_OF_DEPENDENCIES, ".yaml", ".yml") or path.name == "setup.py":
            self.dependency_files.append(path)
        if path.suffix.lower() in _OF_DEPENDENCIES:
            return
        others = self.data_files if path.suffix in _SUFFIXES else self.misnamed
        {".py": self.files, ".ipynb": self.notebooks}.get(path.suffix, others).append(path)


def checked_path(path: Path) -> Path:
    """The real path of a command-line argument."""
    if not path.exists():
        raise MigrateError(f"{path} does not exist. Give a Python file or a folder.")
    if not path.is_dir() and (path.suffix.lower() not in _SUFFIXES or not path.is_file()):
        raise MigrateError(
            f"{path} is not a Python file, a notebook, YAML or JSON. Give one of those or a folder."
        )
    return path.resolve()


def is_environment(folder: Path) -> bool:
    marks = ("pyvenv.cfg", "conda-meta", "bin/activate_this.py", "Scripts/activate_this.py")
    return folder.name in _NEVER or any(os.path.exists(folder / mark) for mark in marks)


def discover(
    paths: Sequence[Path], exclude: Sequence[str] = (), left_out: Collection[Path] = ()
) -> Discovered:
    """Skips hidden and git-ignored entries, virtual environments, links and what it is told to."""
    found = Discovered()
    for path in (path for path in paths if not is_among(path, left_out)):
        excludes = _excludes(path, exclude)
        if path.is_dir():
            _walk(path, path, _inherited_ignores(path), excludes, left_out, found)
        else:
            found.seen.append(path)
            if not _ignored(path, excludes):
                found.add(path)
    for group in (found.files, found.notebooks, found.data_files):
        group[:] = dict.fromkeys(group)
    return found


def is_among(path: Path, places: Collection[Path]) -> bool:
    return any(place in places for place in (path, *path.parents))


def _excludes(path: Path, patterns: Sequence[str]) -> _Ignores:
    """A pattern may be written from PATH or from the current folder."""
    spec = GitIgnoreSpec.from_lines([line for pattern in patterns for line in readings(pattern)])
    bases = {path if path.is_dir() else path.parent, Path.cwd().resolve()}
    return [(base, spec) for base in bases if path.is_relative_to(base)]


def idle_patterns(paths: Sequence[Path], exclude: Sequence[str]) -> list[str]:
    """Those that name nothing. What is inside a folder that is left out anyway is not known."""
    seen = {path: discover([path], exclude).seen for path in paths if exclude}

    def matches(pattern: str, path: Path) -> bool:
        alone = _excludes(path, [pattern.removeprefix("!")])
        return any(_ignored(entry, alone) for entry in seen[path])

    return [pattern for pattern in exclude if not any(matches(pattern, path) for path in paths)]


def _walk(
    root: Path,
    folder: Path,
    ignores: _Ignores,
    excludes: _Ignores,
    left_out: Collection[Path],
    found: Discovered,
) -> None:
    ignores = [*ignores, *_ignores_in(folder)]
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        found.findings.append(Finding(folder, 1, codes.UNPARSABLE, str(error)))
        return
    for entry in entries:
        found.seen.append(entry)
        is_dir = os.path.isdir(entry)
        if entry.name.startswith(".") or not (
            is_dir or entry.suffix.lower() in _SUFFIXES + _OF_DEPENDENCIES
        ):
            continue
        if entry in left_out or is_environment(entry):
            continue
        if _ignored(entry, ignores) or _ignored(entry, excludes):
            continue
        if is_link(entry):
            if not Path(os.path.realpath(entry)).is_relative_to(root):
                found.findings.append(Finding(entry, 1, codes.LINK_OUT, "not followed"))
        elif is_dir:
            _walk(root, entry, ignores, excludes, left_out, found)
        elif entry.is_file():
            found.add(entry)


def is_link(path: Path) -> bool:
    """Also a junction of Windows."""
    return path.is_symlink() or (
        os.path.isdir(path) and path.resolve() != path.parent.resolve() / path.name
    )


def _ignores_in(folder: Path) -> Iterator[tuple[Path, GitIgnoreSpec]]:
    try:
        _, text = read_text(folder / ".gitignore")
    except OSError:
        return
    # git too passes over lines that are no patterns.
    yield folder, GitIgnoreSpec.from_lines(filter(is_valid_pattern, text.splitlines()))


def _inherited_ignores(folder: Path) -> _Ignores:
    """The rules of the repository around `folder`, unless they ignore the folder it was given."""
    ignores: _Ignores = []
    for parent in [folder, *folder.parents]:
        if parent != folder:
            ignores[:0] = _ignores_in(parent)
        if (parent / ".git").exists():
            return [] if _ignored(folder, ignores) else ignores
    return []


def _ignored(path: Path, ignores: _Ignores) -> bool:
    for base, spec in reversed(ignores):
        relative = path.relative_to(base).as_posix() + ("/" if os.path.isdir(path) else "")
        if (verdict := spec.check_file(relative).include) is not None:
            return verdict
    return False


def enclosing_package(path: Path) -> Path | None:
    """The outermost package that holds `path`."""
    package = None
    for folder in [path, *path.parents] if path.is_dir() else path.parents:
        if (folder / "__init__.py").is_file():
            package = folder
        elif package or folder != path:
            break
    return package
