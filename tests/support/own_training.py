"""The legacy code under fixtures/own_training, as it is and as `migrate` leaves it."""

import functools
import importlib.util
import sys
import tempfile
from pathlib import Path

from gymnasium import spaces

from tests.support.cli import FIXTURES, migrate
from tests.support.old_stack import Walk

LEGACY = FIXTURES / "own_training" / "parts.py"


class TwoParts(Walk):
    action_space = spaces.Tuple([spaces.Discrete(3), spaces.Discrete(2)])


def module_of(name, text):
    module = sys.modules[name] = importlib.util.module_from_spec(
        importlib.util.spec_from_loader(name, None)
    )
    exec(compile(text, name, "exec"), vars(module))
    module.register()
    return module


@functools.cache
def legacy():
    return module_of("legacy_parts", LEGACY.read_text())


@functools.cache
def ported_text():
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "parts.py")).write_text(LEGACY.read_text())
        result = migrate(folder, "--from", "2.9")
        assert result.status == 0, result.json["findings"]
        return file.read_text()


def ported(old="", new=""):
    """With a fault planted in it, if given."""
    assert old in ported_text()
    return module_of("ported_parts", ported_text().replace(old, new, 1))
