"""Hatchling's build, which can leave out the packages that rewriting never imports.

pre-commit can only install the root of a repository, but it lets a hook pass settings to pip.
"""

from __future__ import annotations

import os
import re
from typing import Any

from hatchling import build
from hatchling.build import (
    build_editable,
    build_sdist,
    get_requires_for_build_editable,
    get_requires_for_build_sdist,
    get_requires_for_build_wheel,
)
from hatchling.builders.wheel import WheelBuilder

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_editable",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]

_ONLY_FOR_RUNNING = re.compile(r"(dm-tree|gymnasium|msgpack|numpy|pillow|psutil|ray|torch)\b")


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    if "rewriting-only" not in (config_settings or {}):
        return build.build_wheel(wheel_directory, config_settings, metadata_directory)
    config = WheelBuilder(os.getcwd()).raw_config
    project = config["project"]
    left_out = list(filter(_ONLY_FOR_RUNNING.match, project["dependencies"]))
    project["dependencies"] = [x for x in project["dependencies"] if x not in left_out]
    # `migrate` reads the bounds under this name, to judge a project's own pins.
    project["optional-dependencies"] = {"rllib": left_out}
    builder = WheelBuilder(os.getcwd(), config=config)
    return os.path.basename(next(builder.build(directory=wheel_directory, versions=["standard"])))
