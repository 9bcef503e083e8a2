"""Prints results, as text for people or as JSON for programs."""

from __future__ import annotations

import difflib
import io
import json
import os
import re
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.console import Console
from rich.progress import track
from rich.text import Text

from migrate.codes import Finding, Level, Rule
from migrate.files.notebook import Notebook
from migrate.report.findings import Line, in_brief, in_full
from migrate.source.file import UnreadableSource, read_source

if TYPE_CHECKING:
    from migrate.doctor.run import Examination
    from migrate.files.store import Change
    from migrate.pipeline import Migration
    from migrate.verify.run import Verdict

JSON_FORMAT = 1
#: With more, the report counts them by cause.
MOST_FINDINGS_LISTED = 12

_COLOURS = {
    "ported": "green",
    "would port": "green",
    "changed": "green",
    "would change": "green",
    "equivalent": "green",
    "not ported": "yellow",
    "not checked": "yellow",
    "healthy": "green",
    "different": "red",
    "faulty": "red",
    "manual": "yellow",
}


#: A terminal acts on these, and cannot print the last ones, which stand for stray bytes.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def shown(path: Path) -> str:
    """For a line of text, which a name must not end."""
    return printable(relative(path)).replace("\n", "\\n")


def relative(path: Path) -> str:
    cwd = Path.cwd().resolve()
    return os.path.relpath(path, cwd) if path.is_relative_to(cwd) else str(path)


def _place(path: Path, line: int) -> dict[str, Any]:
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


def _where(path: Path, line: int) -> str:
    place = _place(path, line) | {"path": shown(path)}
    return ("{path}:cell {cell}:{line}" if "cell" in place else "{path}:{line}").format(**place)


def progress(items: Sequence[Any], label: str) -> Iterator[Any]:
    """A bar on a terminal; elsewhere, a line on stderr every few seconds."""
    console = Console(stderr=True)
    if console.is_terminal:
        yield from track(items, label, console=console, transient=True)
        return
    reported = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - reported > 5:
            print(f"{label}: {done}/{len(items)}", file=sys.stderr)
            reported = time.monotonic()
        yield item


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 'es' if noun.endswith('s') else 's'}"


def unified_diff(change: Change) -> str:
    def lines(data: bytes) -> list[str]:
        return io.StringIO(data.decode(errors="surrogateescape"), newline="\n").readlines()

    name = relative(change.path)
    if not name.isprintable():  # As git quotes it.
        escaped = (
            chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in os.fsencode(name)
        )
        name = f'"{"".join(escaped)}"'
    diff = difflib.unified_diff(lines(change.before), lines(change.after), name, name)
    return "".join(x if x.endswith("\n") else x + "\n\\ No newline at end of file\n" for x in diff)


class Report:
    """Collects a command's results. JSON is printed as one document by `close`."""

    def __init__(self, as_json: bool, stderr: bool = False) -> None:
        self.as_json = as_json
        self.document: dict[str, Any] = {"format": JSON_FORMAT}
        self.console = Console(highlight=False, soft_wrap=True, quiet=as_json, stderr=stderr)

    def line(self, text: str = "", status: str = "") -> None:
        label = Text(f"{status:<15}" if status else "", _COLOURS.get(status, "dim"))
        self.console.print(Text.assemble(label, printable(text)))

    def detail(self, text: str) -> None:
        self.line(" " * 15 + text)

    def diffs(self, changes: Sequence[Change]) -> None:
        self.document["diff"] = "".join(map(unified_diff, changes))
        if not self.as_json and sys.stdout.isatty():
            print(printable(self.document["diff"].replace("\r\n", "\n")), end="")
        elif not self.as_json:
            sys.stdout.flush()
            sys.stdout.buffer.write(self.document["diff"].encode(errors="surrogateescape"))
            sys.stdout.flush()

    def migration(self, migration: Migration, written: bool, show_all: bool = False) -> None:
        self.document |= {
            "written": written,
            "files_read": migration.file_count,
            "changed_files": [relative(change.path) for change in migration.edits],
            "classes": [asdict(c) | _place(c.path, c.line) for c in migration.classes],
        }
        if version := migration.written_for:
            self.document["written_for"] = asdict(version)
        if not show_all and len(migration.findings) > MOST_FINDINGS_LISTED:
            self.findings(migration.findings, in_brief)
        else:
            self._changes(migration, written)
            self.findings(migration.findings, in_full)
        counts = Counter(cls.status for cls in migration.classes)
        manual = sum(finding.rule.level is Level.MANUAL for finding in migration.findings)
        self.line()
        if version and version.evidence != "--from":
            self.line(
                f"Assumed Ray {version.number}, from {version.evidence}. If not, pass --from."
            )
        if not migration.classes:
            self.line(f"No legacy model in {_count(migration.file_count, 'Python file')}.")
        summary = [
            f"{_count(counts['ported'], 'class')} {'ported' if written else 'to port'}",
            *(f"{counts[key]} {key}" for key in ("already ported", "not ported") if counts[key]),
            f"{_count(len(migration.edits), 'file')} {'changed' if written else 'to change'}",
            f"{_count(manual, 'manual step')} left",
        ]
        if migration.classes or migration.edits or manual:
            self.line(", ".join(summary) + ".")

    def _changes(self, migration: Migration, written: bool) -> None:
        for cls in migration.classes:
            status = "would port" if cls.status == "ported" and not written else cls.status
            remark = cls.code or (f"{cls.form} form" if cls.form else "")
            self.line(f"{cls.name}  {_where(cls.path, cls.line)}  {remark}".rstrip(), status)
            for obstacle in cls.obstacles:
                self.detail(obstacle)
        with_classes = {cls.path for cls in migration.classes if cls.status == "ported"}
        for change in migration.edits:
            if change.path not in with_classes:
                self.line(shown(change.path), "changed" if written else "would change")

    def findings(self, findings: Sequence[Finding], layout: Callable[..., Iterable[Line]]) -> None:
        # In the JSON report, what goes wrong without an error comes first.
        findings = sorted(findings, key=lambda finding: not finding.rule.silent)
        self.document["findings"] = [
            {**asdict(f), **_place(f.path, f.line), "level": f.rule.level.value, "fix": f.rule.fix}
            | ({"recipe": f.rule.recipe_page} if f.rule.recipe else {})
            for f in findings
        ]
        for text, status in layout(findings, lambda f: _where(f.path, f.line)):
            self.line(text, status)

    def verdicts(self, verdicts: Sequence[Verdict]) -> None:
        self.document["verified"] = [{**asdict(v), "path": relative(v.path)} for v in verdicts]
        for verdict in verdicts:
            self.line(f"{verdict.name}  {shown(verdict.path)}", verdict.status)
            for text in (
                *verdict.reasons,
                *verdict.problems,
                *_conditions(verdict),
                *verdict.notes,
            ):
                self.detail(text)
        clean = sum(verdict.is_clean for verdict in verdicts)
        self.line()
        self.line(f"{clean} of {_count(len(verdicts), 'class')} passed.")

    def examinations(self, examined: Sequence[Examination], findings: Sequence[Finding]) -> None:
        self.document["examined"] = [
            {**asdict(one), "path": relative(one.path)} for one in examined
        ]
        for one in examined:
            self.line(f"{one.name}  {shown(one.path)}  {' '.join(one.codes)}".rstrip(), one.status)
            for text in one.notes:
                self.detail(text)
        self.findings(findings, partial(in_full, headings=False))
        concrete = sum(one.status != "abstract" for one in examined)
        healthy = sum(one.status == "healthy" for one in examined)
        self.line()
        self.line(f"{healthy} of {_count(concrete, 'class')} healthy.")

    def rule(self, rule: Rule) -> None:
        self.line(rule.explanation)

    def rules(self, rules: Iterable[Rule]) -> None:
        for rule in sorted(rules, key=lambda rule: rule.code):
            self.line(f"{rule.code} {rule.title}", rule.level.value)

    def close(self, status: int) -> int:
        if self.as_json:
            print(json.dumps({**self.document, "exit_status": status}, indent=2))
        return status


def _conditions(verdict: Verdict) -> Iterator[str]:
    ran = verdict.ran_with
    if "steps" not in ran:
        return
    source = (
        "generic spaces" if ran["spaces_from"] == "generic" else f"spaces of {ran['spaces_from']}"
    )
    yield f"{source}: {ran['observation_space']} -> {ran['action_space']}"
    config = json.dumps(ran["model_config"]) if ran["model_config"] else "the old defaults"
    steps = f"{ran['steps']} {'real' if ran['real_episodes'] else 'made-up'} steps"
    error = "" if verdict.reasons else f"; largest error {ran['largest_error']:.1g}"
    yield f"{steps} against Ray {ran['legacy_ray']}; config: {config}{error}"
