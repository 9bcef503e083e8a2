"""The Ray that a config was written for, where the old stack's own releases differed."""

from __future__ import annotations

import re
from typing import Any

#: The attribute that `upgrade_config` leaves on a config. It is "" if the version is not known.
WRITTEN_FOR = "written_for_ray"


def checked_version(version: Any) -> str:
    if not (isinstance(version, str) and re.fullmatch(r"(\d+(\.\d+){0,2})?", version)):
        raise ValueError(f'`written_for` is a version of Ray such as "1.13", not {version!r}.')
    return version


def is_before(config: Any, major: int, minor: int) -> bool | None:
    """None if the version is not known well enough to say, as "2" is not for 2.7."""
    parts = tuple(map(int, re.findall(r"\d+", getattr(config, WRITTEN_FOR, ""))))
    if not parts or (parts == (major,) and minor):
        return None
    return (*parts, 0) < (major, minor)
