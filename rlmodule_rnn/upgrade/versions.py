"""The Ray that a config was written for, where the old stack's own releases differed."""

from __future__ import annotations

import re
from typing import Any

#: The attribute that `upgrade_config` leaves on a config. It is "" if the version is not known.
WRITTEN_FOR = "written_for_ray"


def checked_version(version: Any) -> str:
    if not (isinstance(version, str) and re.fullmatch(r"(\d+\.\d+(\.\d+)?)?", version)):
        raise ValueError(f'`written_for` is a version of Ray such as "1.13", not {version!r}.')
    return version


def is_before(config: Any, major: int, minor: int) -> bool | None:
    """None if the version is not known."""
    version = getattr(config, WRITTEN_FOR, "")
    return tuple(map(int, version.split("."))) < (major, minor) if version else None
