"""Writes a pytest file that holds one port to its recording."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.files.store import write_atomically
from migrate.models.analysis.old_stack import RUNTIME
from migrate.sandbox.targets import BUILT_IN_MODULE, Target, import_location, surroundings

_TEMPLATE = '''\
"""{qualname} must keep giving what its legacy class gave. Written by `migrate verify`."""

from pathlib import Path

from migrate.testing import assert_matches_recording, load

HERE = Path(__file__).parent
SEARCH_PATHS = [{paths}]


def test_{name}_matches_its_recording():
    assert_matches_recording(
        load({reference}, SEARCH_PATHS),
        HERE / {recording},{connectors}
    )
'''


def emit_test(folder: Path, target: Target, recording: Path, ran_with: dict[str, Any]) -> Path:
    module, search_paths = _port_location(target)
    name = re.sub(r"\W+", "_", f"{module}_{target.qualname}{target.suffix}").lower()
    factory = ran_with["connectors"]
    text = _TEMPLATE.format(
        qualname=target.qualname,
        name=name,
        paths=", ".join(f"HERE / {_relative(path, folder)}" for path in search_paths),
        reference=json.dumps(f"{module}:{target.qualname}", ensure_ascii=False),
        recording=json.dumps(f"{name}.npz", ensure_ascii=False),
        connectors=f'\n        connectors=load("{factory}", SEARCH_PATHS),' if factory else "",
    )
    test = folder / f"test_{name}.py"
    if test.exists() and test.read_text("utf-8") != text:
        raise MigrateError(
            f"{test} exists with other content. Move it away or choose another folder."
        )
    write_atomically(folder / f"{name}.npz", recording.read_bytes())
    write_atomically(test, text.encode())
    return test


def _port_location(target: Target) -> tuple[str, list[str]]:
    """How to import the port from where it lies, which for a copy is not where it ran."""
    if target.module == BUILT_IN_MODULE:
        return RUNTIME, []
    project = surroundings(target.path.parent, [])
    source = project.source(target.path)
    assert source is not None
    return import_location(project, source)


def _relative(path: str, folder: Path) -> str:
    with suppress(ValueError):  # No relative path leads to another drive.
        path = os.path.relpath(path, folder.resolve())
    return json.dumps(Path(path).as_posix(), ensure_ascii=False)
