"""The commands that run none of the user's code, unless they are told to verify."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from migrate.cli.options import (
    Env,
    Exclude,
    FormatOption,
    LegacyPython,
    ModelConfig,
    OutputFormat,
    Script,
    checked_python,
    reporting,
    warn_of_idle_patterns,
)
from migrate.codes import RULES, Level
from migrate.codes.errors import MigrateError
from migrate.files.paths import shown
from migrate.report.printing import progress


def _codes(values: Sequence[str] | None) -> list[str]:
    """Codes or their beginnings, such as M2, from repeated or comma-separated options."""
    given = [part.strip().upper() for value in values or () for part in value.split(",")]
    for prefix in given:
        if not prefix or not any(code.startswith(prefix) for code in RULES):
            nearest = difflib.get_close_matches(prefix, RULES, n=1, cutoff=0)[0]
            raise MigrateError(f"There is no code {prefix!r}. Did you mean {nearest}?")
    return given


def _enabled(select: Sequence[str] | None, ignore: Sequence[str] | None) -> Callable[[str], bool]:
    selected, ignored = tuple(_codes(select)) or ("",), tuple(_codes(ignore))
    return lambda code: code.startswith(selected) and not code.startswith(ignored)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import distributions, version

        ray = next((f"with Ray {x.version}" for x in distributions(name="ray")), "without Ray")
        print(f"rlmodule-rnn {version('rlmodule-rnn')}, {ray}")
        raise typer.Exit


def port(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="Python files or folders.")],
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Write a migrated copy of the folder instead.")
    ] = None,
    diff: Annotated[bool, Option("--diff", help="Print the changes and write nothing.")] = False,
    check: Annotated[
        bool, Option("--check", help="Write nothing, and exit with 1 if anything would change.")
    ] = False,
    then_verify: Annotated[
        bool, Option("--verify", help="Then run `migrate verify`, with the next four options.")
    ] = False,
    script: Script = None,
    legacy_python: LegacyPython = None,
    env: Env = None,
    model_config: ModelConfig = None,
    output: FormatOption = OutputFormat.TEXT,
    select: Annotated[
        list[str] | None, Option(metavar="CODES", help="Only these rewrites and findings: M201,M3.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="CODES", help="All but these.")] = None,
    exclude: Exclude = None,
    tracked: Annotated[
        bool, Option("--tracked", help="Leave out the files that git does not track.")
    ] = False,
    from_version: Annotated[
        str | None,
        Option("--from", metavar="VERSION", help="The Ray that it was written for, such as 1.13."),
    ] = None,
    show_all: Annotated[
        bool, Option("--all", help="List each finding and file, however many there are.")
    ] = False,
    _version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Move a project to RLlib's new API stack.

    Rewrites TorchModelV2 classes as RLModules, and updates the configs, scripts and notebooks that
    use them. Files change in place, and the originals are kept in .migrate/. Start with
    `migrate . --diff`.

    \b
    Other commands, each with its own --help:
      migrate verify PATH         run the old and new classes, and compare them
      migrate checkpoint OLD NEW  convert trained weights
      migrate doctor PATH         say why a model would learn badly
      migrate explain [CODE]      show a code's cause and fix, or list the codes
      migrate undo PATH           restore the originals

    Exit status: 0 if nothing is left to do, 1 if something is, 2 if the command failed.
    """
    from migrate.files import output as disk
    from migrate.files.discover import checked_path
    from migrate.files.excluding import untracked
    from migrate.files.lock import locked
    from migrate.files.store import apply_changes
    from migrate.pipeline import plan_migration
    from migrate.report import sections

    with reporting(output, stderr=diff) as report:
        writes = not (diff or check)
        if not writes and (out or then_verify):
            raise MigrateError(
                "--diff and --check write nothing, so they exclude --out and --verify."
            )
        if (env or model_config) and not then_verify:
            raise MigrateError(
                "--env and --model-config are for --verify. Add it, or leave them out."
            )
        if (script is not None or legacy_python) and not then_verify:
            raise MigrateError(
                "--script and --legacy-python are for --verify. Add it, or leave them out."
            )
        if script is not None and len(paths) > 1:
            raise MigrateError("--script runs in one folder. Give the folder that holds them all.")
        paths = [checked_path(path) for path in paths]
        if out:
            if len(paths) > 1:
                raise MigrateError("--out copies one folder. Give the folder that holds them all.")
            disk.check_destination(paths[0], out := out.resolve())
        enabled, left_out = _enabled(select, ignore), untracked(paths) if tracked else ()
        warn_of_idle_patterns(paths, exclude)
        settings, commands = [], []
        if then_verify:  # These import NumPy, which rewriting does without.
            from migrate.sandbox.script import parse_command
            from migrate.sandbox.settings import load_settings

            settings = [load_settings(path, env, model_config, script=script) for path in paths]
            commands = [
                s.script is not None and parse_command(s.script, p)
                for s, p in zip(settings, paths, strict=True)
            ]
        checked_python(legacy_python)
        in_place = writes and not out
        with locked(paths if in_place else []):
            disk.recover(paths, may_write=in_place)
            migration = plan_migration(
                paths, exclude or [], enabled, progress, from_version, left_out
            )
            if in_place:
                apply_changes(paths, migration.changes)
        if out:
            disk.write_copy(migration.changes, paths[0], out)
            for results in (migration.changes, migration.classes, migration.findings):
                results[:] = disk.relocated(results, paths[0], out)
        elif not writes:
            migration = migration.with_lines_before()
        if diff:
            sections.print_diffs(report, migration.edits)
        sections.print_migration(report, migration, writes, show_all)
        left = any(finding.rule.level is Level.MANUAL for finding in migration.findings)
        left |= check and bool(migration.edits)

        if then_verify:
            from migrate.verify.run import verify
            from migrate.verify.script.run import verify_script
            from migrate.verify.targets import find_targets

            verdicts = []
            for path, own, command in zip(paths, settings, commands, strict=True):
                legacy = path if out else None
                targets = find_targets(out or path, legacy, exclude or [])
                if command and len(paths) == 1:
                    command = replace(command, project=out or command.project)
                    run = verify_script(command, targets, own, progress, legacy, legacy_python)
                    report.line()
                    sections.print_run(report, run)
                    left |= not run.is_clean
                else:
                    verdicts += verify(targets, own, progress, legacy_python)
            if verdicts:
                report.line()
                sections.print_verdicts(report, verdicts)
            left |= not all(verdict.is_clean for verdict in verdicts)
        elif writes:
            sections.print_next_steps(report, migration, paths, out)
        report.is_work_left = left


def undo(
    path: Annotated[Path, Argument(metavar="PATH", help="A migrated file or folder.")],
) -> None:
    """Restore the originals from .migrate/, unless a file was edited since."""
    from migrate.files import output as disk
    from migrate.files.lock import locked

    with reporting(OutputFormat.TEXT) as report, locked([path.resolve()]):
        restored = disk.undo(path.resolve())
        for file in restored:
            report.line(shown(file), "restored")
        report.line(f"{len(restored)} restored.")


def explain(
    code: Annotated[str, Argument(metavar="CODE", help="Such as M201, or M2 for all M2xx.")] = "",
) -> None:
    """Show a code's cause and fix, with a before and after. Without CODE, list all codes."""
    with reporting(OutputFormat.TEXT) as report:
        if not code:
            for _, rule in sorted(RULES.items()):
                report.line(f"{rule.code} {rule.title}", rule.level.value)
            return
        prefixes = tuple(_codes([code]))
        for number, found in enumerate(c for c in sorted(RULES) if c.startswith(prefixes)):
            if number:
                report.line()
            report.line(RULES[found].explanation)
