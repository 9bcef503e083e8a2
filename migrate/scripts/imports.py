"""Brings a script's imports in line with its edits, and with what Ray and gym have moved."""

from __future__ import annotations

import re
from pathlib import Path

from migrate.edit.imports import ImportPlan
from migrate.models.analysis.swaps import Swaps, is_gone
from migrate.source.file import Source
from migrate.source.gym import imports_gym, sharing_envs
from migrate.source.index import Project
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
    names = [project.imported_name(source, binding) for binding in source.imports]
    of_ray = [name for name in names if name.partition(".")[0] == "ray"]
    return bool(of_ray and _MAY_HAVE_MOVED.search(source.text)) or any(map(is_gone, of_ray))


def follow_edits(swaps: Swaps, edited: ImportPlan, plan: ImportPlan) -> None:
    """`edited` is of the script before its edits, and holds what they need."""
    source = plan.source
    unused = {reference.parts[0] for reference in edited.source.references}
    unused -= {ref.parts[0] for ref in source.references if ref not in swaps.by_reference}
    plan.drop_unused(
        unused - {new.alias for new in plan.added},
        lambda b: plan.project.imported_name(source, b).startswith(("ray.", "rlmodule_rnn.")),
    )
    plan.added |= (wanted := {new for new in edited.added if new.name})
    names = {new.alias for new in wanted}
    first_use = min((ref.line for ref in source.references if ref.parts[0] in names), default=None)
    if first_use and (first_use < plan.insert_at or not plan.insert_at):
        plan.insert_before(first_use, beside_ray=False)
