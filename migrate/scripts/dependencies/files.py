"""A project's dependency files, taken together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from pathlib import Path

import yaml
from packaging.version import Version
from tomlkit.exceptions import TOMLKitError

from migrate import codes
from migrate.codes import Finding
from migrate.files.text import Encoding, decode
from migrate.scripts.dependencies.formats import Format, format_of
from migrate.scripts.dependencies.pins import PACKAGE, lowest
from migrate.source.file import MAX_BYTES, UnreadableSource

_BY_HAND = f"add {PACKAGE} yourself, and remove the pins of Ray, gymnasium, NumPy and torch"


class Dependencies:
    def __init__(self, paths: Iterable[Path]) -> None:
        self.before: dict[Path, bytes] = {}
        self.files: dict[Path, tuple[Encoding, Format]] = {}
        self.problems: list[Finding] = []
        for path in paths:
            if (kind := format_of(path)) and path.stat().st_size <= MAX_BYTES:
                self._read(path, kind)
            elif kind and path.suffix not in (".yaml", ".yml"):  # Which may be any data.
                message = f"it is over the limit of {MAX_BYTES / 1e6:.0f} MB; {_BY_HAND}"
                self.problems.append(Finding(path, 1, codes.DEPENDENCIES_LEFT, message))

    def _read(self, path: Path, kind: type[Format]) -> None:
        data = self.before[path] = path.read_bytes()
        text = None
        try:
            encoding, text = decode(data)
            self.files[path] = encoding, kind(path, text)
        except (UnicodeError, TOMLKitError, yaml.YAMLError, UnreadableSource, AttributeError):
            if text is None or "ray" in text:
                message = f"it is not valid {path.suffix[1:]}; {_BY_HAND}"
                self.problems.append(Finding(path, 1, codes.DEPENDENCIES_LEFT, message))

    def _listing(self, name: str) -> list[Path]:
        return [p for p, (_, one) in self.files.items() if any(x.name == name for x in one.pins)]

    @property
    def ray_version(self) -> Version | None:
        """The oldest that the outermost pin of Ray allows, unless it allows today's too."""
        for path in sorted(self._listing("ray"), key=lambda path: len(path.parts)):
            for pin in self.files[path][1].pins:
                if pin.name == "ray" and pin.loosened and (version := lowest(pin.allowed)):
                    return version
        return None

    def _main_files(self) -> list[Path]:
        """Those that list Ray or, if none does, the outermost that lists anything."""
        listing = (path for path, (_, one) in self.files.items() if one.pins)
        by_rank = sorted(listing, key=lambda path: (len(path.parts), len(path.name)))
        return self._listing("ray") or by_rank[:1]

    def edited(self) -> Iterator[tuple[Path, bytes | Finding]]:
        yield from ((finding.path, finding) for finding in self.problems)
        main, done = self._main_files(), self._listing(PACKAGE)
        for path, (encoding, one) in self.files.items():
            if path.parent not in {other.parent for other in main}:
                continue
            adds = path in main and path not in done and not path.name.startswith("constraints")
            data = encoding.encode(one.edited(adds))
            if data != self.before[path] and b"--hash" in data:
                message = f"it is a lock file with hashes; {_BY_HAND} in its source, and lock again"
                yield path, Finding(path, 1, codes.DEPENDENCIES_LEFT, message)
            elif data != self.before[path]:
                yield path, data
