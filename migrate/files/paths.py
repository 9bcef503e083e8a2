"""How reports and messages show a path."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
from pathlib import Path

#: A terminal acts on these, and cannot print the last ones, which stand for stray bytes.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shown(path: Path) -> str:
    """For a line of text, which a name must not end."""
    return printable(relative(path)).replace("\n", "\\n")


def relative(path: Path) -> str:
    """With slashes, which Windows takes too, and which a diff needs."""
    cwd = Path.cwd().resolve()
    return (Path(os.path.relpath(path, cwd)) if path.is_relative_to(cwd) else path).as_posix()


def quoted(word: str) -> str:
    """For the user's shell. That of Windows knows no single quotes."""
    return subprocess.list2cmdline([word]) if os.name == "nt" else shlex.quote(word)
