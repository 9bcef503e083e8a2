"""Lays findings out by cause: what stops training first, and advice last."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from migrate.codes import Finding, Level, Rule
from migrate.files.notebook import Notebook
from migrate.files.paths import relative, shown
from migrate.report.printing import Report
from migrate.source.file import UnreadableSource, read_source

#: A line of text, and the status that it is labelled with.
Line = tuple[str, str]

_HEADINGS = ("Stops training:", "Trains differently, without an error:", "Advice:")
#: With headings and the summary, this many causes for each fit a terminal of 24 lines.
_CAUSES_IN_BRIEF = (7, 4, 2)
_WIDTH = 80


def place(path: Path, line: int) -> dict[str, Any]:
    """In a notebook, a line is counted from the top of its cell."""
    if path.suffix == ".ipynb" and (notebook := _notebook(path, path.stat().st_mtime_ns)):
        cell, line = notebook.place(line)
        return {"path": relative(path), "cell": cell, "line": line}
    return {"path": relative(path), "line": line}


@lru_cache(maxsize=8)
def _notebook(path: Path, version: int) -> Notebook | None:
    try:
        return read_source(path).notebook
    except UnreadableSource:
        return None


def where(path: Path, line: int) -> str:
    parts = place(path, line) | {"path": shown(path)}
    return ("{path}:cell {cell}:{line}" if "cell" in parts else "{path}:{line}").format(**parts)


def print_findings(
    report: Report, findings: Sequence[Finding], layout: Callable[..., Iterator[Line]]
) -> None:
    # In the JSON report, what goes wrong without an error comes first.
    findings = sorted(findings, key=lambda finding: not finding.rule.silent)
    report.document["findings"] = [
        {**asdict(f), **place(f.path, f.line), "level": f.rule.level.value, "fix": f.rule.fix}
        | ({"recipe": f.rule.recipe_page} if f.rule.recipe else {})
        for f in findings
    ]
    for text, status in layout(findings):
        report.line(text, status)


def _section(rule: Rule) -> int:
    return int(rule.silent) if rule.level is Level.MANUAL else 2


def _groups(findings: Sequence[Finding], section: int) -> list[list[Finding]]:
    """The most frequent cause first."""
    by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        if _section(finding.rule) == section:
            by_code.setdefault(finding.code, []).append(finding)
    return sorted(by_code.values(), key=lambda group: (-len(group), group[0].code))


def in_full(findings: Sequence[Finding], headings: bool = True) -> Iterator[Line]:
    for section, heading in enumerate(_HEADINGS):
        for number, group in enumerate(_groups(findings, section)):
            rule = group[0].rule
            yield "", ""
            if headings and not number:
                yield heading, ""
            yield f"{rule.code} {rule.title} ({len(group)})", rule.level.value
            yield from (
                (f"  {where(one.path, one.line)}: {one.code} {one.message}", "") for one in group
            )
            yield f"  What to do: {rule.fix}", ""
            recipe = f", and the recipe {rule.recipe_page}" if rule.recipe else ""
            yield f"  Example: migrate explain {rule.code}{recipe}", ""


def in_brief(findings: Sequence[Finding]) -> Iterator[Line]:
    for section, (heading, limit) in enumerate(zip(_HEADINGS, _CAUSES_IN_BRIEF, strict=True)):
        if groups := _groups(findings, section):
            yield heading, ""
        for group in groups[:limit]:
            text = f"{len(group):>5} {group[0].code} {group[0].rule.title}"
            example = f"{text}, as in {where(group[0].path, group[0].line)}"
            yield example if len(example) <= _WIDTH else text, ""
        if rest := groups[limit:]:
            yield f"{sum(map(len, rest)):>5} of {len(rest)} other causes", ""
    yield "--all lists each place, and `migrate explain CODE` shows the fix.", ""
