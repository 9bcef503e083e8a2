"""Finds the files that start training when they are run."""

from __future__ import annotations

from pathlib import Path

from migrate.configs.analysis import Analysis
from migrate.source.file import Source
from migrate.source.reach import imported_sources
from migrate.source.scopes import Definition, spans


def training_scripts(analysis: Analysis) -> list[Path]:
    """Those named for it come first, and those that restore a checkpoint last."""
    project = analysis.models.project
    sinks = [sink for group in analysis.groups if group.is_for_rllib for sink in group.sinks]
    owners = {sink.source for sink in sinks}
    at_the_top = {sink.source for sink in sinks if _is_at_the_top(sink.source, sink.place.lineno)}
    mains = (source for source in analysis.trace.sources if "__main__" in source.text)
    found = at_the_top | {s for s in mains if not owners.isdisjoint(imported_sources(project, [s]))}

    def rank(source: Source) -> tuple[bool, bool, int, Path]:
        restores = "restore(" in source.text or "from_checkpoint(" in source.text
        return "train" not in source.path.stem, restores, len(source.path.parts), source.path

    return [s.path for s in sorted(found, key=rank) if s.path in project.files and not s.notebook]


def _is_at_the_top(source: Source, line: int) -> bool:
    return not any(isinstance(node, Definition) and spans(node, line) for node in source.tree.body)
