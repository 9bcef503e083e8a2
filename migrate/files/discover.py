"""Finds the Python files, notebooks and config files under the given paths."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pathspec import GitIgnoreSpec

from migrate import codes
from migrate.codes import Finding
from migrate.codes.errors import MigrateError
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
    marks = ("pyvenv.cfg", "conda-meta", "bin/activate_this.py")
    return folder.name in _NEVER or any(os.path.exists(folder / mark) for mark in marks)


def discover(paths: Sequence[Path], exclude: Sequence[str] = ()) -> Discovered:
    """Skips hidden and git-ignored entries, virtual environments, links and `exclude`."""
    found = Discovered()
    try:
        excluded = GitIgnoreSpec.from_lines(pattern.removeprefix("./") for pattern in exclude)
    except ValueError as error:
        raise MigrateError(f"--exclude takes .gitignore patterns: {error}") from None
    for path in paths:
        # A pattern may be written from PATH or from the current folder.
        folder = path if path.is_dir() else path.parent
        bases = [base for base in {folder, Path.cwd().resolve()} if path.is_relative_to(base)]
        excludes = [(base, excluded) for base in bases]
        if path.is_dir():
            _walk(path, path, _inherited_ignores(path), excludes, found)
        elif not _ignored(path, excludes):
            found.add(path)
    for group in (found.files, found.notebooks, found.data_files):
        group[:] = dict.fromkeys(group)
    return found


def _walk(
    root: Path, folder: Path, ignores: _Ignores, excludes: _Ignores, found: Discovered
) -> None:
    ignores = [*ignores, *_ignores_in(folder)]
    try:
        entries = sorted(folder.iterdir())
    except OSError as error:
        found.findings.append(Finding(folder, 1, codes.UNPARSABLE, str(error)))
        return
    for entry in entries:
        is_dir = os.path.isdir(entry)
        if entry.name.startswith(".") or not (
            is_dir or entry.suffix.lower() in _SUFFIXES + _OF_DEPENDENCIES
        ):
            continue
        if _ignored(entry, ignores) or _ignored(entry, excludes) or is_environment(entry):
            continue
        if entry.is_symlink():
            if not Path(os.path.realpath(entry)).is_relative_to(root):
                found.findings.append(Finding(entry, 1, codes.LINK_OUT, "not followed"))
        elif is_dir:
            _walk(root, entry, ignores, excludes, found)
        elif entry.is_file():
            found.add(entry)


def _ignores_in(folder: Path) -> Iterator[tuple[Path, GitIgnoreSpec]]:
    try:
        _, text = read_text(folder / ".gitignore")
    except OSError:
        return
    yield folder, GitIgnoreSpec.from_lines(filter(_is_valid_pattern, text.splitlines()))


def _is_valid_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False  # git passes over these too.
    return True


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
