"""Finds the classes to verify, and the legacy and ported version of every file they need."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.files.discover import discover, enclosing_package
from migrate.files.store import Revision, Store, stores_around
from migrate.models.analysis.models import Model, Models, Status
from migrate.models.analysis.names import RENAMED_STATE_METHOD
from migrate.models.analysis.old_stack import RUNTIME
from migrate.pipeline import load_project
from migrate.source.classes import Class
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.reach import imported_sources
from migrate.verify.scripts import NOTEBOOK_SUFFIX

BUILT_IN = "BuiltInModel"
_MADE_UP = "_built_in_model"


@dataclass(frozen=True)
class Target:
    path: Path
    qualname: str
    #: Why there is nothing to run, if so.
    obstacle: str | None
    module: str = ""
    search_paths: list[str] = field(default_factory=list)
    #: Path as imported -> content, for each side.
    legacy: dict[Path, bytes] = field(default_factory=dict)
    ported: dict[Path, bytes] = field(default_factory=dict)
    #: (module, qualname) of the classes that inherit from it.
    heirs: tuple[tuple[str, str], ...] = ()
    #: The settings that the project's own configs give it.
    found: dict[str, Any] = field(default_factory=dict)
    #: What to try in their place, in order, if the class cannot run with them.
    fallbacks: tuple[dict[str, Any], ...] = ()
    #: Those of its use under DQN, if it has that beside another.
    found_for_dqn: dict[str, Any] | None = None
    #: What tells this check from another of the same class.
    suffix: str = ""

    def port_location(self) -> tuple[str, list[str]]:
        """How to import the port from where it lies, which for a copy is not where it ran."""
        if self.module == _MADE_UP:
            return RUNTIME, []
        project = surroundings(self.path.parent, [])
        source = project.source(self.path)
        assert source is not None
        return import_location(project, source)


def find_targets(path: Path, legacy: Path | None, exclude: list[str]) -> list[Target]:
    if legacy is None:
        return list(_in_place(path, exclude))
    if legacy.is_dir() != path.is_dir():
        legacy = legacy / path.name if legacy.is_dir() else legacy
        if not (path.is_file() and legacy.is_file()):
            raise MigrateError(
                f"--legacy must hold the old version of {path}, laid out the same way."
            )
    if legacy == path:
        raise MigrateError(
            "--legacy names the same place as PATH. Leave it out to use the kept originals."
        )
    return list(_side_by_side(path, legacy, exclude))


def built_in_target(shown: Path, around: dict[Path, bytes]) -> Target:
    """RLlib's own model against `BuiltInModel`, in a made-up module. `around` may hold the env."""
    file = (shown if shown.is_dir() else shown.parent) / f"{_MADE_UP}.py"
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


def _in_place(path: Path, exclude: list[str]) -> Iterator[Target]:
    history: dict[Path, list[tuple[Store, str, Revision]]] = {}
    for store in stores_around(enclosing_package(path) or path):
        for name, revisions in store.files.items():
            history.setdefault(store.root / name, []).extend((store, name, r) for r in revisions)
    around = surroundings(path, exclude)
    project = Project([*around.files, *(file for file in history if file.is_file())])
    originals = {file: _last_legacy_version(versions) for file, versions in history.items()}
    wanted = set(discover([path], exclude).code)

    legacy_models: dict[bytes | None, Models] = {}
    now = Models(project)
    ported = contents_of(project)
    found = {
        (m.cls.source.path, m.cls.qualname): m for m in now.inside() if m.cls.source.path in wanted
    }
    # Also those that were since rewritten by hand as plain RLModules.
    recorded = {
        (f, q): None for f in history if f in wanted for _, _, r in history[f] for q in r.ported
    }
    for file, qualname in sorted({**recorded, **found}, key=lambda key: key[0]):
        model = found.get((file, qualname))
        own = [
            store.original(name, r)
            for store, name, r in history.get(file, [])
            if qualname in r.ported
        ]
        special = own[-1] if own and own[-1] != originals[file] else None
        if special not in legacy_models:
            contents = {**originals, file: special} if special else originals
            legacy_models[special] = Models(project.with_contents(contents))
        models = legacy_models[special]
        old = next(
            (
                m.cls
                for m in models.inside()
                if (m.cls.source.path, m.cls.qualname) == (file, qualname)
            ),
            None,
        )
        if model and model.status is not Status.PORTED:
            yield Target(file, qualname, _why_unported(model))
        elif old is None or models.status(old) is Status.PORTED:
            obstacle = "its original is not in .migrate/; name the old code with --legacy DIR"
            yield Target(file, qualname, obstacle)
        else:
            yield target_for(old, models, ported, file)


def _last_legacy_version(versions: list[tuple[Store, str, Revision]]) -> bytes:
    contents = [store.original(name, revision) for store, name, revision in versions]
    marks = (b"rlmodule_rnn", RENAMED_STATE_METHOD.encode())
    return next((c for c in reversed(contents) if not any(m in c for m in marks)), contents[0])


def _side_by_side(path: Path, legacy: Path, exclude: list[str]) -> Iterator[Target]:
    """Both sides are imported from one of the two places: the one that their imports name."""
    old, new = (contents_of(Project(discover([place], exclude).code)) for place in (legacy, path))

    def is_imported_by_name(place: Path) -> bool:
        pattern = rb"(?m)^\s*(from|import)\s+[\w.]*\b%s\b" % re.escape(place.stem.encode())
        return any(re.search(pattern, data) for data in old.values())

    def fitness(place: Path) -> tuple[bool, bool]:
        return enclosing_package(place) not in (None, place), is_imported_by_name(place)

    home = max((legacy, path), key=fitness)

    def at_home(contents: dict[Path, bytes], place: Path) -> dict[Path, bytes]:
        return {home / file.relative_to(place): data for file, data in contents.items()}

    around = surroundings(home, exclude)
    outside = {
        file: data for file, data in contents_of(around).items() if not file.is_relative_to(home)
    }
    old, new = at_home(old, legacy), at_home(new, path)
    models = Models(Project([*outside, *old], contents=old))
    now = Models(Project([*outside, *new], contents=new))
    unported = {
        (m.cls.source.path, m.cls.qualname): m
        for m in now.inside()
        if m.status is not Status.PORTED
    }
    for model in models.inside():
        file, qualname = model.cls.source.path, model.cls.qualname
        if file not in old or model.status is Status.PORTED:
            continue
        shown = path / file.relative_to(home)
        if left := unported.get((file, qualname)):
            yield Target(shown, qualname, _why_unported(left))
        elif file not in new:
            yield Target(shown, qualname, "its file is missing or cannot be parsed")
        else:
            yield target_for(model.cls, models, {**outside, **new}, shown)


def _why_unported(model: Model) -> str:
    return (
        f"not ported ({model.refusal.code})" if model.refusal else "not ported yet; run `migrate`"
    )


def target_for(cls: Class, models: Models, ported: dict[Path, bytes], shown: Path) -> Target:
    if "<locals>" in cls.qualname:
        return Target(shown, cls.qualname, "it is defined in a function, so it cannot be imported")
    project = models.project
    module, search_paths = import_location(project, cls.source)
    heirs = tuple((import_location(project, h.source)[0], h.qualname) for h in cls.descendants())
    return Target(
        shown, cls.qualname, None, module, search_paths, contents_of(project), ported, heirs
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
