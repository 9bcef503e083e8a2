"""Keeps a file that was clean under the user's own ruff settings clean after it is rewritten."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from migrate.edit import todos
from migrate.source.file import read_source
from migrate.source.index import Project

_TODO = todos.TODO.encode()


@cache
def _program() -> str | None:
    try:
        from ruff.__main__ import find_ruff_bin  # type: ignore[import-untyped]

        return str(find_ruff_bin())
    except (ImportError, FileNotFoundError):
        return None


def _ruff(path: Path, data: bytes, *arguments: str) -> tuple[int, bytes]:
    options = ["--no-cache", "--force-exclude", "--stdin-filename", str(path)]
    command = [_program() or "", *arguments, *options]
    try:
        done = subprocess.run(command, input=data, capture_output=True, cwd=path.parent, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return 2, b""
    return done.returncode, done.stdout


class Tidier:
    def __init__(self, original: Project) -> None:
        self.original = original
        #: Whether each original passed `ruff format` and `ruff check`.
        self._was_clean: dict[Path, tuple[bool, bool]] = {}

    def tidied(self, contents: Mapping[Path, bytes]) -> dict[Path, bytes]:
        """Those of `contents` that need it."""
        # Finding ruff is not safe in several threads at once, so it happens here.
        paths = [path for path in contents if path.suffix == ".py" and _program()]
        with ThreadPoolExecutor(4) as pool:
            results = list(pool.map(lambda path: self._tidied(path, contents[path]), paths))
        return {
            path: new for path, new in zip(paths, results, strict=True) if new != contents[path]
        }

    def _tidied(self, path: Path, data: bytes) -> bytes:
        source = self.original.source(path)
        if source is None:
            return data
        # Ruff reads only UTF-8, and drops a byte order mark.
        before, after = source.text.encode(), source.encoding.decode(data).encode()
        return source.encode(self._as_clean_as(path, before, after).decode())

    def _as_clean_as(self, path: Path, before: bytes, data: bytes) -> bytes:
        if path not in self._was_clean:
            is_formatted = _ruff(path, before, "format") == (0, before)
            self._was_clean[path] = is_formatted, not _ruff(path, before, "check", "--no-fix")[0]
        is_formatted, is_linted = self._was_clean[path]
        if is_formatted and _TODO in data:
            # The formatter would tear code apart to make room for a TODO.
            kept = set(_ruff(path, data, "format")[1].splitlines())
            data = _lifted(
                path, data, (i for i, x in enumerate(data.splitlines()) if x not in kept)
            )
        if is_linted and _TODO in data:
            data = _lifted(path, data, _broken_rules(path, data, "E501"))
        status = 0
        if is_linted:
            # An import that seems unused may be one that another file relies on.
            status, fixed = _ruff(
                path, data, "check", "--fix", "--no-unsafe-fixes", "--unfixable=F401"
            )
            data = fixed if status < 2 and fixed else data
        if is_formatted:
            failed, formatted = _ruff(path, data, "format")
            data = data if failed or not formatted else formatted
        return _with_excuses(path, data) if status == 1 and _TODO in data else data


def _lifted(path: Path, data: bytes, indices: Iterable[int]) -> bytes:
    lines = data.splitlines()
    marked = [i for i in indices if _TODO in lines[i] and not lines[i].lstrip().startswith(b"#")]
    return todos.lifted(read_source(path, data), marked).encode() if marked else data


def _broken_rules(path: Path, data: bytes, *prefixes: str) -> dict[int, set[str]]:
    """By the index of their line."""
    status, report = _ruff(path, data, "check", "--no-fix", "--output-format=json")
    broken: dict[int, set[str]] = {}
    for violation in json.loads(report) if status == 1 else ():
        if (violation["code"] or "").startswith(prefixes):
            broken.setdefault(violation["location"]["row"] - 1, set()).add(violation["code"])
    return broken


def _with_excuses(path: Path, data: bytes) -> bytes:
    """For a project whose rules are against TODO comments as such."""
    lines = data.splitlines(keepends=True)
    for index, rules in _broken_rules(path, data, "TD", "FIX").items():
        if b"# noqa" not in lines[index]:
            # In front, where every ruff leaves the whole comment out of the line's length.
            excuse = f"# noqa: {', '.join(sorted(rules))}  ".encode()
            lines[index] = lines[index].replace(_TODO, excuse + _TODO, 1)
    return b"".join(lines)
