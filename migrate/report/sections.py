"""The sections of a report. Each prints its lines, and adds its keys to the JSON document."""

from __future__ import annotations

import difflib
import io
import json
import os
import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from migrate.codes import Finding, Level
from migrate.files.paths import printable, quoted, relative, shown
from migrate.report.findings import in_brief, in_full, place, print_findings, where
from migrate.report.printing import Report
from migrate.sandbox.child.errors import listed

if TYPE_CHECKING:  # A command loads only the part that it runs.
    from migrate.checkpoint.run import Conversion
    from migrate.doctor.run import Examination
    from migrate.files.store import Change
    from migrate.pipeline import Migration
    from migrate.verify.script.run import CheckedRun
    from migrate.verify.verdicts import Verdict

#: With more, the report counts them by cause.
MOST_FINDINGS_LISTED = 12
MOST_SCRIPTS_LISTED = 3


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


def print_diffs(report: Report, changes: Sequence[Change]) -> None:
    report.document["diff"] = "".join(map(unified_diff, changes))
    if not report.as_json and sys.stdout.isatty():
        print(printable(report.document["diff"].replace("\r\n", "\n")), end="")
    elif not report.as_json:
        sys.stdout.flush()
        sys.stdout.buffer.write(report.document["diff"].encode(errors="surrogateescape"))
        sys.stdout.flush()


def print_migration(report: Report, migration: Migration, written: bool, show_all: bool) -> None:
    report.document |= {
        "written": written,
        "files_read": migration.file_count,
        "changed_files": [relative(change.path) for change in migration.edits],
        "classes": [asdict(c) | place(c.path, c.line) for c in migration.classes],
    }
    if version := migration.written_for:
        report.document["written_for"] = asdict(version)
    if not show_all and len(migration.findings) > MOST_FINDINGS_LISTED:
        print_findings(report, migration.findings, in_brief)
    else:
        _print_changes(report, migration, written)
        print_findings(report, migration.findings, in_full)
    counts = Counter(cls.status for cls in migration.classes)
    manual = sum(finding.rule.level is Level.MANUAL for finding in migration.findings)
    report.line()
    if version and version.evidence != "--from":
        report.line(f"Assumed Ray {version.number}, from {version.evidence}. If not, pass --from.")
    if not migration.classes:
        report.line(f"No legacy model in {_count(migration.file_count, 'Python file')}.")
    summary = [
        f"{_count(counts['ported'], 'class')} {'ported' if written else 'to port'}",
        *(f"{counts[key]} {key}" for key in ("already ported", "not ported") if counts[key]),
        f"{_count(len(migration.edits), 'file')} {'changed' if written else 'to change'}",
        f"{_count(manual, 'manual step')} left",
    ]
    if migration.classes or migration.edits or manual:
        report.line(", ".join(summary) + ".")


def _print_changes(report: Report, migration: Migration, written: bool) -> None:
    for cls in migration.classes:
        status = "would port" if cls.status == "ported" and not written else cls.status
        remark = cls.code or (f"{cls.form} form" if cls.form else "")
        report.line(f"{cls.name}  {where(cls.path, cls.line)}  {remark}".rstrip(), status)
        report.details(*cls.obstacles)
    with_classes = {cls.path for cls in migration.classes if cls.status == "ported"}
    for change in migration.edits:
        if change.path not in with_classes:
            report.line(shown(change.path), "changed" if written else "would change")


def _list_verdicts(report: Report, verdicts: Sequence[Verdict]) -> None:
    report.document["verified"] = [
        asdict(v) | {"path": relative(v.path), "verdict": v.label} for v in verdicts
    ]
    for verdict in verdicts:
        report.line(f"{verdict.name}  {shown(verdict.path)}", verdict.label)
        report.details(*verdict.reasons, *verdict.problems, *_conditions(verdict))
        report.details(*verdict.doubts, *verdict.notes)


def print_verdicts(report: Report, verdicts: Sequence[Verdict]) -> None:
    _list_verdicts(report, verdicts)
    clean = sum(verdict.is_clean for verdict in verdicts)
    report.line()
    report.line(f"{clean} of {_count(len(verdicts), 'class')} passed.")


def print_run(report: Report, run: CheckedRun) -> None:
    _list_verdicts(report, run.verdicts)
    checks = list(map(asdict, run.checks))
    report.document["run"] = {"script": run.command, "checks": checks, "unused": run.unused}
    for check in run.checks:
        report.line(check.name, check.status)
        report.details(*check.reasons, *check.notes)
    report.line()
    if run.unused:
        report.line(f"This run does not use {listed(run.unused, most=6)}.")
    outcome = "passed" if run.is_clean else "did not pass"
    skipped = " and ".join(check.name for check in run.checks if check.status == "skipped")
    report.line(f"{run.command} {outcome}" + f", with {skipped} skipped" * bool(skipped) + ".")


def print_next_steps(
    report: Report, migration: Migration, paths: Sequence[Path], out: Path | None
) -> None:
    start = (
        f"Next: migrate verify {quoted(shown(out or paths[0]))}"
        + f" --legacy {quoted(shown(paths[0]))}" * bool(out)
    )
    scripts = [x.relative_to(paths[0]) for x in migration.scripts if paths[0] in x.parents]
    for script in scripts[:MOST_SCRIPTS_LISTED] if migration.edits else ():
        report.line(f"{start} --script {quoted(shlex.quote(script.as_posix()))}")
    if not scripts and any(cls.status == "ported" for cls in migration.classes):
        report.line(start)


def _conditions(verdict: Verdict) -> Iterator[str]:
    ran = verdict.ran_with
    if "steps" not in ran:
        return
    origin = ran["spaces_from"]
    source = "generic spaces" if origin == "generic" else f"spaces of {origin}"
    yield f"{source}: {ran['observation_space']} -> {ran['action_space']}"
    config = json.dumps(ran["model_config"]) if ran["model_config"] else "the old defaults"
    steps = f"{ran['steps']} {'real' if ran['real_episodes'] else 'made-up'} steps"
    error = "" if verdict.reasons else f"; largest error {ran['largest_error']:.1g}"
    yield f"{steps} against Ray {ran['legacy_ray']}; config: {config}{error}"


def print_examinations(
    report: Report, examined: Sequence[Examination], findings: Sequence[Finding]
) -> None:
    report.document["examined"] = [{**asdict(one), "path": relative(one.path)} for one in examined]
    for one in examined:
        report.line(f"{one.name}  {shown(one.path)}  {' '.join(one.codes)}".rstrip(), one.status)
        report.details(*one.notes)
    print_findings(report, findings, partial(in_full, headings=False))
    concrete = sum(one.status != "abstract" for one in examined)
    healthy = sum(one.status == "healthy" for one in examined)
    report.line()
    report.line(f"{healthy} of {_count(concrete, 'class')} healthy.")


def print_conversion(report: Report, conversion: Conversion) -> None:
    report.document |= {"converted": conversion.policies, "skipped": conversion.skipped}
    for entry in conversion.policies:
        report.line(f"{entry['policy']}  {entry['module']}  {entry['path']}", "converted")
        report.details(entry["spaces_in_short"])
        carried = [f"{entry['weights']} weights"]
        carried += [f"filter of {entry['filter_count']} observations"] * bool(entry["filter_count"])
        carried += ["optimizer" if entry["optimizer"] else "no optimizer state"]
        carried += [f"iteration {entry['iteration']}"] * bool(entry["iteration"])
        carried += [f"config from {entry['config_from']}"] * bool(entry["config_from"])
        report.details(", ".join(carried), *entry["notes"])
        for problem in entry["problems"]:
            report.line(problem, "manual")
    for name in conversion.skipped:
        report.line(f"{name}  has no weights", "skipped")
    folder = relative(conversion.folder)
    report.line(
        f"Next: rlmodule_rnn.Agent.from_checkpoint({folder!r}) to act, or "
        f"rlmodule_rnn.resume(config, {folder!r}) to train."
    )
