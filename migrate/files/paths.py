"""How reports and messages show a path."""

from __future__ import annotations

import os
import re
from pathlib import Path

#: A terminal acts on these, and cannot print the last ones, which stand for stray bytes.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shown(path: Path) -> str:
    """For a line of text, which a name must not end."""
    return printable(relative(path)).replace("\n", "\\n")


def relative(path: Path) -> str:
    cwd = Path.cwd().resolve()
    return os.path.relpath(path, cwd) if path.is_relative_to(cwd) else str(path)
