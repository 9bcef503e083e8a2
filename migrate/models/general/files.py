"""Brings files to the general form: their classes, the old names in them, and their imports."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from migrate import codes
from migrate.codes import Finding
from migrate.edit.editor import Editor
from migrate.edit.import_lines import with_imports
from migrate.edit.imports import ImportPlan
from migrate.models.analysis.swaps import Swaps
from migrate.models.general.classes import lower_class
from migrate.models.general.gym import replace_gym
from migrate.models.general.names import replace_names
from migrate.source.classes import Class
from migrate.source.concrete import why_not_rewritable
from migrate.source.file import Source
from migrate.source.gym import gym_for


@dataclass
class Rewritten:
    contents: dict[Path, bytes] = field(default_factory=dict)
    #: For the files that need a change and cannot take one.
    findings: list[Finding] = field(default_factory=list)


def lower_files(
    swaps: Swaps,
    sources: Iterable[Source],
    classes: Sequence[Class] = (),
    amend: Callable[[ImportPlan], None] = lambda plan: None,
) -> Rewritten:
    result = Rewritten()
    for source in sources:
        editor = Editor(source)
        amend(plan := replace_names(editor, swaps))
        # An inner class first, since the one around it may end on the same line.
        for cls in sorted(classes, key=lambda cls: -cls.node.lineno):
            if cls.source is source:
                lower_class(editor, swaps.models, cls)
        if swaps.enabled(codes.GYM) and (gym := gym_for(swaps.project, source)):
            replace_gym(editor, gym)
        if editor.has_edits or plan.added or plan.dropped:
            if finding := why_not_rewritable(source):
                result.findings.append(finding)
            elif (data := with_imports(editor, plan)) != source.data:
                result.contents[source.path] = data
    return result
