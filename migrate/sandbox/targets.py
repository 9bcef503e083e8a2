"""A class to run, with the files that it needs and the way to import it."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.files.discover import enclosing_package
from migrate.models.analysis.models import Models
from migrate.models.analysis.old_stack import RUNTIME
from migrate.pipeline import load_project
from migrate.sandbox.child.scripts import NOTEBOOK_SUFFIX
from migrate.source.classes import Class
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.reach import imported_sources

BUILT_IN = "BuiltInModel"
BUILT_IN_MODULE = "_built_in_model"


@dataclass(frozen=True)
class Target:
    path: Path
    qualname: str
    #: Why there is nothing to run, if so.
    skip_reason: str | None
    module: str = ""
    search_paths: list[str] = field(default_factory=list)
    #: Path as imported -> content, for each side.
    legacy: dict[Path, bytes] = field(default_factory=dict)
    ported: dict[Path, bytes] = field(default_factory=dict)
    #: (module, qualname) of the classes that inherit from it.
    subclasses: tuple[tuple[str, str], ...] = ()
    #: None if the project does not define it.
    cls: Class | None = None
    #: The settings that the project's own configs give it.
    found: dict[str, Any] = field(default_factory=dict)
    #: What to try in their place, in order, if the class cannot run with them.
    fallbacks: tuple[dict[str, Any], ...] = ()
    #: Those of its use under DQN, if it has that beside another.
    found_for_dqn: dict[str, Any] | None = None
    #: What tells this check from another of the same class.
    suffix: str = ""


def select(targets: Sequence[Target], names: Sequence[str]) -> list[Target]:
    def answers_to(target: Target, name: str) -> bool:
        return name in (target.qualname, f"{target.module}:{target.qualname}")

    for name in names:
        if not any(answers_to(target, name) for target in targets):
            known = ", ".join(sorted({target.qualname for target in targets})) or "none"
            raise MigrateError(f"There is no model class {name!r} here. The classes are: {known}.")
    return [t for t in targets if not names or any(answers_to(t, name) for name in names)]


def built_in_target(shown: Path, around: dict[Path, bytes]) -> Target:
    """RLlib's own model against `BuiltInModel`, in a made-up module. `around` may hold the env."""
    file = (shown if shown.is_dir() else shown.parent) / f"{BUILT_IN_MODULE}.py"
    legacy = b"from torch import nn\nclass BuiltInModel(nn.Module):\n    is_built_in = True\n"
    ported = f"from {RUNTIME} import {BUILT_IN}\n".encode()
    sides = ({**around, file: legacy}, {**around, file: ported})
    return Target(shown, BUILT_IN, None, file.stem, [str(file.parent)], *sides)


def surroundings(path: Path, exclude: list[str]) -> Project:
    """`path` and its package, since a class runs the code of both."""
    project, _ = load_project([path], exclude)
    return Project([*project.files, *project.neighbours])


def contents_of(project: Project) -> dict[Path, bytes]:
    return {source.path: source.data for source in project.sources()}


def target_for(cls: Class, models: Models, ported: dict[Path, bytes], shown: Path) -> Target:
    if "<locals>" in cls.qualname:
        reason = "it is defined in a function, so it cannot be imported"
        return Target(shown, cls.qualname, reason, cls=cls)
    project = models.project
    module, search_paths = import_location(project, cls.source)
    subclasses = tuple(
        (import_location(project, h.source)[0], h.qualname) for h in cls.descendants()
    )
    return Target(
        shown,
        cls.qualname,
        None,
        module,
        search_paths,
        contents_of(project),
        ported,
        subclasses,
        cls,
    )


def importable(path: Path) -> Path:
    """A notebook's code is imported from a file that is made up for it."""
    name = re.sub(r"\W", "_", path.stem) + NOTEBOOK_SUFFIX
    return path.with_name(name) if path.suffix == ".ipynb" else path


def import_location(project: Project, source: Source) -> tuple[str, list[str]]:
    """The module's name, and the folders that must be on `sys.path` for its imports."""
    root = (enclosing_package(source.path) or source.path).parent
    roots = []
    for imported in imported_sources(project, [source]):
        for binding in imported.imports:
            node = binding.statement
            assert binding.alias is not None
            if isinstance(node, ast.ImportFrom) and node.level:
                # A relative import needs a package around the file, with or without __init__.py.
                needed = imported.path.parents[min(node.level, len(imported.path.parents) - 1)]
                root = needed if root.is_relative_to(needed) else root
                continue
            name = getattr(node, "module", None) or binding.alias.name
            if module := project.find_module(imported.path, name):
                roots.append(module.parents[name.count(".")])
    parts = importable(source.path).relative_to(root).with_suffix("").parts
    name = ".".join(parts[:-1] if parts[-1] == "__init__" else parts)
    return name, [str(folder) for folder in dict.fromkeys([root, *roots])]
