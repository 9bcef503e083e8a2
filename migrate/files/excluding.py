"""What a command is told to leave out: `--exclude` patterns, and files that git does not track."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pathspec import GitIgnoreSpec

from migrate.codes.errors import MigrateError


def is_valid_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True


def readings(pattern: str) -> list[str]:
    """A backslash escapes in a .gitignore, and on Windows it separates folders. Both count."""
    both = dict.fromkeys(x.removeprefix("./") for x in (pattern, pattern.replace("\\", "/")))
    if valid := list(filter(is_valid_pattern, both)):
        return valid
    raise MigrateError(f"--exclude takes .gitignore patterns, and {pattern!r} is none.")


def untracked(paths: Sequence[Path]) -> frozenset[Path]:
    """The files and whole folders, in the repository of the current folder."""

    def git(*arguments: str | Path) -> str:
        done = subprocess.run(["git", "--literal-pathspecs", *arguments], capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").strip()
            raise MigrateError(f"--tracked must run inside the git repository of PATH: {said}")
        return os.fsdecode(done.stdout)

    root = Path(git("rev-parse", "--show-toplevel").rstrip("\n")).resolve()
    # The whole repository, since imports are followed into the package around PATH.
    names = git("ls-files", "--others", "--directory", "--full-name", "-z", "--", root, *paths)
    return frozenset(root / name for name in names.split("\0") if name)
