"""Finds the classes to verify, and the legacy and ported version of every file they need."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from migrate.codes.errors import MigrateError
from migrate.files.discover import discover, enclosing_package
from migrate.files.store import Revision, Store, stores_around
from migrate.models.analysis.models import Model, Models, Status
from migrate.models.analysis.names import RENAMED_STATE_METHOD
from migrate.sandbox.found import with_found_settings
from migrate.sandbox.targets import BUILT_IN, Target, contents_of, surroundings, target_for
from migrate.source.index import Project


def find_targets(
    path: Path, legacy: Path | None, exclude: list[str], names: Sequence[str] = ()
) -> list[Target]:
    """With the settings of the project's configs. `names` may ask for RLlib's own model."""
    if legacy is None:
        targets = _in_place(path, exclude)
    else:
        targets = _side_by_side(path, _counterpart(path, legacy), exclude)
    return with_found_settings(list(targets), path, exclude, built_in=BUILT_IN in names or None)


def _counterpart(path: Path, legacy: Path) -> Path:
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
    return legacy


def _history(path: Path) -> dict[Path, list[tuple[Store, str, Revision]]]:
    history: dict[Path, list[tuple[Store, str, Revision]]] = {}
    for store in stores_around(enclosing_package(path) or path):
        for name, revisions in store.files.items():
            history.setdefault(store.root / name, []).extend((store, name, r) for r in revisions)
    return history


def _in_place(path: Path, exclude: list[str]) -> Iterator[Target]:
    history, around = _history(path), surroundings(path, exclude)
    project = Project([*around.files, *(file for file in history if file.is_file())])
    originals = {file: _last_legacy_version(versions) for file, versions in history.items()}
    wanted = set(discover([path], exclude).code)

    legacy_models: dict[bytes | None, Models] = {}
    now = Models(project)
    ported = contents_of(project)
    found = {_name_of(model): model for model in now.inside() if model.cls.source.path in wanted}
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
        old = next((m for m in models.inside() if _name_of(m) == (file, qualname)), None)
        if model and model.status is not Status.PORTED:
            yield Target(file, qualname, _why_unported(model))
        elif old is None or old.status is Status.PORTED:
            skip_reason = "its original is not in .migrate/; name the old code with --legacy DIR"
            yield Target(file, qualname, skip_reason)
        else:
            yield target_for(old.cls, models, ported, file)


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
    unported = {_name_of(m): m for m in now.inside() if m.status is not Status.PORTED}
    for model in models.inside():
        file, qualname = _name_of(model)
        if file not in old or model.status is Status.PORTED:
            continue
        shown = path / file.relative_to(home)
        if left := unported.get((file, qualname)):
            yield Target(shown, qualname, _why_unported(left))
        elif file not in new:
            yield Target(shown, qualname, "its file is missing or cannot be parsed")
        else:
            yield target_for(model.cls, models, {**outside, **new}, shown)


def _name_of(model: Model) -> tuple[Path, str]:
    return model.cls.source.path, model.cls.qualname


def _why_unported(model: Model) -> str:
    return (
        f"not ported ({model.refusal.code})" if model.refusal else "not ported yet; run `migrate`"
    )


def originals_under(folder: Path) -> dict[Path, bytes]:
    """What each file that `migrate` has changed held before."""
    history = _history(folder)
    return {f: _last_legacy_version(x) for f, x in history.items() if f.is_relative_to(folder)}
