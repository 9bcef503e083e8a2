"""Which files could have to do with a name, by their words alone. Keeps large trees linear."""

from __future__ import annotations

import re
import string
from collections.abc import Iterable
from pathlib import Path

from migrate.source.collect import reachable
from migrate.source.file import Source

STAR = "*"
_PUNCTUATION = str.maketrans(dict.fromkeys(string.punctuation.replace("_", ""), " "))
_STAR_IMPORT = re.compile(r"import *\*")


def words_in(source: Source) -> set[str]:
    words = set(source.text.translate(_PUNCTUATION).split())
    return words | {STAR} if _STAR_IMPORT.search(source.text) else words


class Mentions:
    """Paths only, so that a project with some files rewritten can add those and share the rest."""

    def __init__(self) -> None:
        self._files: dict[str, dict[Path, None]] = {}
        self._seen: set[Source] = set()

    def add(self, sources: Iterable[Source]) -> None:
        for source in sources:
            if source not in self._seen:
                self._seen.add(source)
                for word in words_in(source):
                    self._files.setdefault(word, {})[source.path] = None

    def of(self, word: str) -> dict[Path, None]:
        return self._files.get(word, {})

    def importers(self, path: Path, name: str) -> list[Path]:
        """The other files that could get `name` from this one, also through further files."""
        named, starred = self.of(name), self.of(STAR)

        def step(file: Path) -> list[Path]:
            is_package = file.name == "__init__.py"
            near = list(self.of(file.parent.name if is_package else file.stem))
            if is_package:  # `from . import name` does not say the package's name.
                near += (other for other in (*named, *starred) if other.is_relative_to(file.parent))
            return [other for other in near if other in named or other in starred or name == STAR]

        return reachable([path], step)[1:]
