"""Lays findings out by cause: what stops training first, and advice last."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

from migrate.codes import Finding, Level, Rule

#: A line of text, and the status that it is labelled with.
Line = tuple[str, str]
Where = Callable[[Finding], str]

_HEADINGS = ("Stops training:", "Trains differently, without an error:", "Advice:")
#: With headings and the summary, this many causes for each fit a terminal of 24 lines.
_CAUSES_IN_BRIEF = (7, 4, 2)
_WIDTH = 80


def _section(rule: Rule) -> int:
    return int(rule.silent) if rule.level is Level.MANUAL else 2


def _groups(findings: Sequence[Finding], section: int) -> list[list[Finding]]:
    """The most frequent cause first."""
    by_code: dict[str, list[Finding]] = {}
    for finding in findings:
        if _section(finding.rule) == section:
            by_code.setdefault(finding.code, []).append(finding)
    return sorted(by_code.values(), key=lambda group: (-len(group), group[0].code))


def in_full(findings: Sequence[Finding], where: Where, headings: bool = True) -> Iterator[Line]:
    for section, heading in enumerate(_HEADINGS):
        for number, group in enumerate(_groups(findings, section)):
            rule = group[0].rule
            yield "", ""
            if headings and not number:
                yield heading, ""
            yield f"{rule.code} {rule.title} ({len(group)})", rule.level.value
            yield from ((f"  {where(one)}: {one.code} {one.message}", "") for one in group)
            yield f"  What to do: {rule.fix}", ""
            recipe = f", and the recipe {rule.recipe_page}" if rule.recipe else ""
            yield f"  Example: migrate explain {rule.code}{recipe}", ""


def in_brief(findings: Sequence[Finding], where: Where) -> Iterator[Line]:
    for section, (heading, limit) in enumerate(zip(_HEADINGS, _CAUSES_IN_BRIEF, strict=True)):
        if groups := _groups(findings, section):
            yield heading, ""
        for group in groups[:limit]:
            text = f"{len(group):>5} {group[0].code} {group[0].rule.title}"
            example = f"{text}, as in {where(group[0])}"
            yield example if len(example) <= _WIDTH else text, ""
        if rest := groups[limit:]:
            yield f"{sum(map(len, rest)):>5} of {len(rest)} other causes", ""
    yield "--all lists each place, and `migrate explain CODE` shows the fix.", ""
