"""Brings a script's imports in line with its edits, and with what Ray and gym have moved."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from migrate import codes
from migrate.codes import Finding
from migrate.configs.rewrite.script import Script
from migrate.models.analysis.import_plan import (
    ImportPlan,
    imported_name,
    insertion_line,
    plan_imports,
)
from migrate.models.analysis.models import Models
from migrate.models.analysis.swaps import Adapter, Swaps, is_gone
from migrate.models.general.emitter import rewrite, why_not_rewritable
from migrate.source.file import Source
from migrate.source.gym import gym_for, imports_gym, sharing_envs
from migrate.source.index import Project, import_bindings
from migrate.source.moves import NUMPY_REMOVALS
from migrate.source.reach import imported_sources

_OLD_NUMPY = re.compile(
    rf"\b(np\.|numpy\.|from numpy import (\([^)]*|.*)\b)({'|'.join(NUMPY_REMOVALS)})\b"
)
_MAY_HAVE_MOVED = re.compile(r"\b(agents|suggest)\b|Trainer\b|Impala|\.examples\.")


def needs_mending(project: Project, scripts: list[Source], is_adapted: bool) -> list[Path]:
    """Those of the scripts, and of the files that they import, that may use something gone."""
    others = (source for source in project.sources() if is_adapted and "ray.rllib" in source.text)
    used = imported_sources(project, [*scripts, *others])
    return [
        source.path
        for source in (*used, *sharing_envs(project, used))
        if source.path in project.files
        and (
            imports_gym(source)
            or (is_adapted and ("rllib" in source.text or "ray.tune" in source.text))
            or _OLD_NUMPY.search(source.text)
            or ("ray" in source.text and _uses_what_is_gone(project, source))
        )
    ]


def _uses_what_is_gone(project: Project, source: Source) -> bool:
    names = [imported_name(project, source, binding) for binding in import_bindings(source)]
    of_ray = [name for name in names if name.partition(".")[0] == "ray"]
    return bool(of_ray and _MAY_HAVE_MOVED.search(source.text)) or any(map(is_gone, of_ray))


def mend_imports(
    models: Models,
    paths: list[Path],
    edited: Mapping[Path, Script],
    enabled: Callable[[str], bool],
    adapter: Adapter | None,
) -> Iterator[tuple[Path, bytes | Finding]]:
    """`models` is of the project with the edits of `edited` in it."""
    sources = [source for source in map(models.project.source, paths) if source]
    swaps = Swaps(models, sources, enabled, adapter)
    for source in sources:
        plan = plan_imports(swaps, source)
        if script := edited.get(source.path):
            _follow_edits(swaps, script, source, plan)
        gym = gym_for(models.project, source) if enabled(codes.GYM) else None
        if gym or not plan.is_empty:
            yield source.path, why_not_rewritable(source) or rewrite(source, [], plan, gym)


def _follow_edits(swaps: Swaps, script: Script, source: Source, plan: ImportPlan) -> None:
    project = swaps.project
    was_used = {reference.parts[0] for reference in project.references(script.source)}
    references = project.references(source)
    is_used = {ref.parts[0] for ref in references if ref not in swaps.by_reference}
    for binding in import_bindings(source):
        assert binding.alias is not None
        if binding.name in was_used - is_used and not swaps.project.is_exported(source, binding):
            is_ours = imported_name(project, source, binding).startswith(("ray.", "rlmodule_rnn."))
            if is_ours and not any(new.alias == binding.name for new in plan.add):
                plan.drop.add((binding.line, binding.alias.name, binding.alias.asname))
    wanted = {new for new in script.imports if new.name}
    plan.add |= wanted
    names = {new.alias for new in wanted}
    first_use = min((ref.line for ref in references if ref.parts[0] in names), default=None)
    if first_use and (first_use < plan.insert_at or not plan.insert_at):
        plan.insert_at = insertion_line(source, first_use, beside_ray=False)


def add_plain_imports(script: Script) -> None:
    """`import os`, before the file's first import that is not from `__future__`."""
    modules = sorted(new.module for new in script.imports if not new.name)
    imports = (ast.Import, ast.ImportFrom)
    first = next(
        (
            node
            for index, node in enumerate(script.source.tree.body)
            if getattr(node, "module", "") != "__future__"
            and (
                index or isinstance(node, imports) or ast.get_docstring(script.source.tree) is None
            )
        ),
        None,
    )
    if modules and first:
        line = min(node.lineno for node in [first, *getattr(first, "decorator_list", ())])
        start = script.offset(line, 0)
        script.replace((start, start), "".join(f"import {module}\n" for module in modules))
