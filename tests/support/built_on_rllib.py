"""The legacy code under fixtures/built_on_rllib, as it is and as `migrate` leaves it."""

import functools
import sys
import tempfile
import types
from pathlib import Path

from tests.support.cli import FIXTURES, migrate

LEGACY = FIXTURES / "built_on_rllib" / "models.py"


def _module(name, text):
    module = sys.modules[name] = types.ModuleType(name)
    exec(text, vars(module))
    return module


@functools.cache
def legacy():
    return _module("legacy_on_rllib", LEGACY.read_text())


@functools.cache
def ported():
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "models.py")).write_text(LEGACY.read_text())
        migrate(folder)
        return _module("ported_on_rllib", file.read_text())
