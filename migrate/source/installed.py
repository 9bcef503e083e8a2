"""Whether the installed Ray or gymnasium has a name, read from its files and not imported."""

from __future__ import annotations

import importlib.util
import os
import re
import sys
from functools import cache
from pathlib import Path

from migrate.source.file import UnreadableSource, read_source


def is_checked(dotted: str) -> bool:
    """Other parts of Ray make names at run time, so their files prove nothing."""
    return dotted.startswith(("ray.rllib.", "ray.tune.", "ray.air.callbacks.", "gymnasium."))


def has_ray() -> bool:
    """The pre-commit hook has none. It must then report only what it would with any Ray."""
    return _package_folder("ray") is not None


def exists(dotted: str) -> bool:
    if not has_ray() and f"{dotted}.".startswith("ray.rllib.agents."):
        return False
    return split(dotted) is not None


@cache
def split(dotted: str) -> tuple[str, str] | None:
    """The module and the name to import for `dotted`, without trailing attributes."""
    parts = dotted.split(".")
    module = _package_folder(parts[0])
    if module is None or parts[0] in sys.stdlib_module_names:
        return parts[0], "".join(parts[1:2])
    for i, part in enumerate(parts[1:], start=1):
        if _entries(module).isdisjoint([part, f"{part}.py"]):
            return (".".join(parts[:i]), part) if _has_name(module, part) else None
        module = module / part
    return ".".join(parts[:-1]), parts[-1]


@cache
def _entries(folder: Path) -> frozenset[str]:
    """Asked for `PPO.py`, the file systems of Windows and macOS would find `ppo.py`."""
    return frozenset(os.listdir(folder) if folder.is_dir() else ())


@cache
def _package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def _has_name(module: Path, name: str) -> bool:
    path = module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
    return name in _plainly_defined(path) or bool(_names_in(path) & {name, "*", "__getattr__"})


@cache
def _plainly_defined(path: Path) -> frozenset[str]:
    """Most names, found without parsing files of thousands of lines."""
    try:
        text = path.read_text("utf-8", "replace")
    except OSError:
        return frozenset()
    found = re.findall(r"^(?:(?:def|class) (\w+)|(\w+) = )", text, re.MULTILINE)
    return frozenset(defined or assigned for defined, assigned in found)


@cache
def _names_in(path: Path) -> frozenset[str]:
    try:
        return frozenset(read_source(path).scope.bindings)
    except UnreadableSource:
        return frozenset()
