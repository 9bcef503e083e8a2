"""The errors of the user's code, and how a report words them."""

from __future__ import annotations

import os
import traceback
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

#: The folders of our two packages.
OURS = tuple(str(Path(__file__).parents[3] / name) + os.sep for name in ("migrate", "rlmodule_rnn"))


class CannotCheck(Exception):
    """The message says why, in words for the report."""


class NoSpaces(Exception):
    """Its cause is the model's error on generic spaces."""


class TrainingBlocked(BaseException):
    """Not an Exception, so that the script's own handlers let it pass."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "allocate memory" in str(error)


def describe_error(error: BaseException, folders: Sequence[str]) -> str:
    """The error on one line, with the last place in the user's code that it passed."""
    if isinstance(error, CannotCheck):
        return str(error)
    text = " ".join(str(error).split())
    if is_out_of_memory(error):
        text = "out of memory: " + text
    elif isinstance(error, SystemExit):
        text = f"the code called exit({text})"
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        f for f in frames if f.filename.startswith(tuple(folders)) and not _is_library(f.filename)
    ]
    place = f" ({Path(theirs[-1].filename).name}:{theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}{': ' * bool(text)}{text[:300]}{place}"


def _is_library(filename: str) -> bool:
    return "site-packages" in filename or filename.startswith(OURS)


def first_success(
    attempt: Callable[[T], R], options: Iterable[T], fatal: tuple[type[Exception], ...] = ()
) -> tuple[T, R, Exception | None]:
    """The first option that works, its result, and the first error, raised if none works."""
    errors: list[Exception] = []
    for option in options:
        try:
            return option, attempt(option), errors[0] if errors else None
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, fatal):
                raise
            errors.append(error)
    raise errors[0]


def listed(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:200] for name in names[:most]) + more
