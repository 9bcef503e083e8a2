"""Keeps a file that was clean under the user's own ruff settings clean after it is rewritten."""

from __future__ import annotations

import json
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from migrate.source.index import Project

_TODO = b"# TODO(migrate"
_PRAGMA = b"# noqa: E501  "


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
            data = _with_pragmas(path, data)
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


def _with_pragmas(path: Path, data: bytes) -> bytes:
    """The formatter would tear code apart to make room for a TODO, unless a pragma comes first."""
    kept = set(_ruff(path, data, "format")[1].splitlines(keepends=True))
    lines = data.splitlines(keepends=True)
    for index, line in enumerate(lines):
        if line not in kept and line.find(b"#") == line.find(_TODO):
            lines[index] = line.replace(_TODO, _PRAGMA + _TODO, 1)
    return b"".join(lines)


def _with_excuses(path: Path, data: bytes) -> bytes:
    """A TODO comment may make its line too long, or be against the rules as such."""
    status, report = _ruff(path, data, "check", "--no-fix", "--output-format=json")
    broken: dict[int, set[str]] = {}
    for violation in json.loads(report) if status == 1 else ():
        if (violation["code"] or "").startswith(("E501", "TD", "FIX")):
            broken.setdefault(violation["location"]["row"] - 1, set()).add(violation["code"])
    lines = data.splitlines(keepends=True)
    for index, rules in broken.items():
        line = lines[index]
        if _PRAGMA + _TODO in line:
            line, rules = line.replace(_PRAGMA, b""), {"E501", *rules}
        if b"# noqa" not in line:
            # In front, where every ruff leaves the whole comment out of the line's length.
            excuse = f"# noqa: {', '.join(sorted(rules))}  ".encode()
            lines[index] = line.replace(_TODO, excuse + _TODO, 1)
    return b"".join(lines)
