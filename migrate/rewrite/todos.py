"""Puts a `# TODO(migrate CODE)` comment on the line of each finding that needs a person."""

from __future__ import annotations

import io
import tokenize
from collections.abc import Iterable

from migrate.codes import Finding
from migrate.project.index import Project
from migrate.project.source import Source


def _lines(source: Source) -> list[str]:
    return io.StringIO(source.text, newline="").readlines()


def _commentable_lines(lines: list[str]) -> list[int]:
    """The lines that do not end inside a string or with a backslash."""
    tokens = tokenize.generate_tokens(iter(line.rstrip("\r\n") + "\n" for line in lines).__next__)
    return [t.start[0] for t in tokens if t.type in (tokenize.NEWLINE, tokenize.NL)]


def with_todos(source: Source, findings: Iterable[Finding]) -> bytes:
    """Adds no lines, so the findings' line numbers hold."""
    lines = _lines(source)
    commentable = _commentable_lines(lines)
    for finding in findings:
        index = next((n for n in commentable if n >= finding.line), len(lines)) - 1
        marker = f"TODO(migrate {finding.code})"
        if marker not in lines[index]:
            code = lines[index].rstrip("\r\n")
            lines[index] = f"{code}  # {marker}: {finding.rule.title}{lines[index][len(code) :]}"
    return source.encode("".join(lines))


def is_accepted(project: Project, finding: Finding) -> bool:
    """Whether the line carries `# migrate: ignore[CODE]`."""
    source = project.source(finding.path) if finding.path in project.files else None
    if source is None or "migrate: ignore[" not in source.text:
        return False
    lines = _lines(source)
    number = next((n for n in _commentable_lines(lines) if n >= finding.line), len(lines))
    listed = lines[number - 1].partition("migrate: ignore[")[2].partition("]")[0]
    return finding.code in map(str.strip, listed.split(","))
