"""The old stack's defaults, by algorithm and by version of Ray, where they are others now."""

from __future__ import annotations

import re
from typing import Any

from rlmodule_rnn._old_stack.table import ANY, TABLE


def checked_version(version: Any) -> str:
    if not (isinstance(version, str) and re.fullmatch(r"(\d+(\.\d+){0,2})?", version)):
        raise ValueError(f'`written_for` is a version of Ray such as "1.13", not {version!r}.')
    return version


def precedes(version: str, major: int, minor: int) -> bool | None:
    """None if `version` is too vague to say, as "2" is for 2.7."""
    parts = tuple(map(int, re.findall(r"\d+", version)))
    if not parts or (parts == (major,) and minor):
        return None
    return (*parts, 0) < (major, minor)


def old_defaults(algorithm: str, version: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for row in TABLE["defaults"]:
        is_in_time = "before" not in row or precedes(version, *row["before"])
        if is_in_time and algorithm in (ANY, *row["algorithms"]):
            found |= row["settings"]
    return found
