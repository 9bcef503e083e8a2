"""The command line. Commands import what they need themselves, so that `--help` is quick."""

from __future__ import annotations

import atexit
import difflib
import gc
import shutil
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from migrate.codes import RULES, Level
from migrate.codes.errors import MigrateError
from migrate.report.printing import Report, printable, progress, shown

if TYPE_CHECKING:
    from migrate.verify.settings import Settings

DONE, WORK_LEFT, FAILED = 0, 1, 2


class Format(str, Enum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[Format, Option("--format", help="How to print the results.")]
Exclude = Annotated[
    list[str] | None,
    Option(metavar="GLOB", help="Leave out files, by a .gitignore pattern. May be repeated."),
]
Env = Annotated[
    str | None,
    Option(metavar="ID|pkg.mod:Class", help="The env to run the models in, if not your config's."),
]
ModelConfig = Annotated[
    Path | None,
    Option(metavar="FILE", help="The old `model` dict to build them with, as JSON, YAML or TOML."),
]
Classes = Annotated[
    list[str] | None, Option("--class", metavar="NAME", help="Only this class. May be repeated.")
]
Checkpoint = Annotated[
    Path | None,
    Option(metavar="DIR", help="An old checkpoint, whose spaces, config and weights to use."),
]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", min=0.1, help="For each run of a class; 120 if not set."),
]


def _app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


port_app, other_app = _app(), _app()


@contextmanager
def _reporting(output: Format, stderr: bool = False) -> Iterator[Report]:
    report = Report(output is Format.JSON, stderr)
    try:
        yield report
    except (MigrateError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        report.document["error"] = str(error)
        raise typer.Exit(report.close(FAILED)) from None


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
        from importlib.metadata import version

        print(f"rlmodule-rnn {version('rlmodule-rnn')}, with Ray {version('ray')}")
        raise typer.Exit


@port_app.command(no_args_is_help=True)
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
        bool, Option("--verify", help="Then run `migrate verify`, with the next two options.")
    ] = False,
    env: Env = None,
    model_config: ModelConfig = None,
    output: FormatOption = Format.TEXT,
    select: Annotated[
        list[str] | None, Option(metavar="CODES", help="Only these rewrites and findings: M201,M3.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(metavar="CODES", help="All but these.")] = None,
    exclude: Exclude = None,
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
    from migrate import output as disk
    from migrate.files.discover import checked_path
    from migrate.files.lock import locked
    from migrate.files.store import apply_changes
    from migrate.pipeline import plan_migration

    with _reporting(output, stderr=diff) as report:
        writes = not (diff or check)
        if not writes and (out or then_verify):
            raise MigrateError(
                "--diff and --check write nothing, so they exclude --out and --verify."
            )
        if (env or model_config) and not then_verify:
            raise MigrateError(
                "--env and --model-config are for --verify. Add it, or leave them out."
            )
        paths = [checked_path(path) for path in paths]
        if out:
            if len(paths) > 1:
                raise MigrateError("--out copies one folder. Give the folder that holds them all.")
            disk.check_destination(paths[0], out := out.resolve())
        enabled = _enabled(select, ignore)
        settings = [_settings(path, env, model_config) for path in paths if then_verify]
        in_place = writes and not out
        with locked(paths if in_place else []):
            disk.recover(paths, may_write=in_place)
            migration = plan_migration(paths, exclude or [], enabled, progress, from_version)
            if in_place:
                apply_changes(paths, migration.changes)
        if out:
            migration = disk.write_copy(migration, paths[0], out)
        elif not writes:
            migration = migration.with_lines_before()
        if diff:
            report.diffs(migration.edits)
        report.migration(migration, writes, show_all)
        left = any(finding.rule.level is Level.MANUAL for finding in migration.findings)
        left |= check and bool(migration.edits)

        if then_verify:
            from migrate.verify.found import with_found_settings
            from migrate.verify.run import verify
            from migrate.verify.targets import find_targets

            verdicts = []
            for path, own in zip(paths, settings, strict=True):
                targets = find_targets(out or path, path if out else None, exclude or [])
                targets = with_found_settings(targets, out or path, exclude or [], built_in=None)
                verdicts += verify(targets, own, progress)
            if verdicts:
                report.line()
                report.verdicts(verdicts)
            left |= not all(verdict.is_clean for verdict in verdicts)
        elif writes and any(cls.status == "ported" for cls in migration.classes):
            legacy = f" --legacy {shown(paths[0])}" if out else ""
            report.line(f"Next: migrate verify {shown(out or paths[0])}{legacy}")
    raise typer.Exit(report.close(WORK_LEFT if left else DONE))


def _settings(
    path: Path,
    env: str | None,
    model_config: Path | None,
    timeout: float | None = None,
    checkpoint: Path | None = None,
) -> Settings:
    from migrate.verify.settings import load_settings

    return load_settings(path, env, model_config, timeout, checkpoint)


@other_app.command("verify")
def verify_command(
    path: Annotated[Path, Argument(metavar="PATH", help="A migrated file or folder.")],
    legacy: Annotated[
        Path | None, Option(metavar="DIR", help="The old code, if it is not in .migrate/.")
    ] = None,
    classes: Classes = None,
    env: Env = None,
    model_config: ModelConfig = None,
    checkpoint: Checkpoint = None,
    legacy_python: Annotated[
        str | None, Option(metavar="EXE", help="Record the old side with this Python and its Ray.")
    ] = None,
    emit_tests: Annotated[
        Path | None, Option(metavar="DIR", help="Write pytest files that need no legacy code.")
    ] = None,
    timeout: Timeout = None,
    output: FormatOption = Format.TEXT,
    exclude: Exclude = None,
) -> None:
    """Run each legacy class and its port on the same episodes, and compare them.

    This imports your code, in a child process. Exit status: 0 if every class is equivalent, 1 if
    one is different or could not be checked, 2 if the command failed.
    """
    from migrate.files.discover import checked_path
    from migrate.output import recover
    from migrate.verify.found import with_found_settings
    from migrate.verify.run import select, verify
    from migrate.verify.targets import BUILT_IN, find_targets

    with _reporting(output) as report:
        path = checked_path(path)
        settings = _settings(path, env, model_config, timeout, checkpoint)
        if legacy_python and not shutil.which(legacy_python):
            raise MigrateError(
                f"--legacy-python {legacy_python} is not a program. Give the `python` of the "
                "environment that has your old Ray, such as old-env/bin/python."
            )
        if emit_tests:
            emit_tests.mkdir(parents=True, exist_ok=True)
        recover([path], may_write=False)
        targets = find_targets(path, legacy and checked_path(legacy), exclude or [])
        asked = BUILT_IN in (classes or []) or None
        targets = with_found_settings(targets, path, exclude or [], built_in=asked)
        if not targets:
            raise MigrateError(
                f"There is no model class to verify in {shown(legacy or path)}. Give the folder "
                "that `migrate` ported, or the old code with --legacy DIR."
            )
        verdicts = verify(
            select(targets, classes or []), settings, progress, legacy_python, emit_tests
        )
        report.verdicts(verdicts)
    raise typer.Exit(report.close(DONE if all(v.is_clean for v in verdicts) else WORK_LEFT))


@other_app.command()
def doctor(
    path: Annotated[Path, Argument(metavar="PATH", help="A Python file or folder.")],
    classes: Classes = None,
    env: Env = None,
    model_config: ModelConfig = None,
    checkpoint: Checkpoint = None,
    timeout: Timeout = None,
    output: FormatOption = Format.TEXT,
    exclude: Exclude = None,
) -> None:
    """Say why a legacy model, a port or any RLModule would learn badly. Changes nothing.

    --class also takes pkg.mod:Class, for a module that is not under PATH.
    """
    from migrate.doctor.run import ABSTRACT, HEALTHY, examine
    from migrate.files.discover import checked_path

    with _reporting(output) as report:
        path = checked_path(path)
        settings = _settings(path, env, model_config, timeout, checkpoint)
        examined, findings = examine(path, classes or [], exclude or [], settings, progress)
        report.examinations(examined, findings)
    problems = any(finding.rule.level is Level.MANUAL for finding in findings)
    healthy = not problems and {one.status for one in examined} - {ABSTRACT} == {HEALTHY}
    raise typer.Exit(report.close(DONE if healthy else WORK_LEFT))


@other_app.command("checkpoint")
def checkpoint_command(
    old: Annotated[Path, Argument(metavar="OLD", help="An algorithm's or policy's checkpoint.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The folder to write.")],
    module: Annotated[
        list[str] | None,
        Option(
            metavar="[NAME=]pkg.mod:Class",
            help="The ported class. For several, NAME is a policy or a custom_model.",
        ),
    ] = None,
    policy: Annotated[list[str] | None, Option(metavar="ID", help="Only this policy.")] = None,
    env: Annotated[
        str | None,
        Option(metavar="ID|pkg.mod:Class", help="The env, for a checkpoint from before Ray 1.5."),
    ] = None,
    model_config: Annotated[
        Path | None, Option(metavar="FILE", help="Config keys that replace the checkpoint's.")
    ] = None,
    max_size: Annotated[float, Option(metavar="GB", min=0, help="The largest file to read.")] = 4,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.1, help="For building the modules.")
    ] = 120,
    output: FormatOption = Format.TEXT,
) -> None:
    """Convert a checkpoint of the old stack, without running anything in it.

    NEW/<policy id> is a plain RLModule checkpoint, with the filter and optimizer beside it. For a
    custom model, port its class first, and run this in the folder that it is imported from.
    """
    from migrate.checkpoint.run import Request, convert_checkpoint
    from migrate.verify.settings import read_config_file

    with _reporting(output) as report:
        given = read_config_file(model_config) if model_config else {}
        request = Request(old, new, module or [], policy or [], env, given, max_size, timeout)
        is_done = convert_checkpoint(request, report)
    raise typer.Exit(report.close(DONE if is_done else WORK_LEFT))


@other_app.command()
def undo(
    path: Annotated[Path, Argument(metavar="PATH", help="A migrated file or folder.")],
) -> None:
    """Restore the originals from .migrate/, unless a file was edited since."""
    from migrate import output as disk
    from migrate.files.lock import locked

    with _reporting(Format.TEXT) as report, locked([path.resolve()]):
        restored = disk.undo(path.resolve())
        for file in restored:
            report.line(shown(file), "restored")
        report.line(f"{len(restored)} restored.")


@other_app.command()
def explain(
    code: Annotated[str, Argument(metavar="CODE", help="Such as M201, or M2 for all M2xx.")] = "",
) -> None:
    """Show a code's cause and fix, with a before and after. Without CODE, list all codes."""
    with _reporting(Format.TEXT) as report:
        if not code:
            return report.rules(RULES.values())
        prefixes = tuple(_codes([code]))
        for number, found in enumerate(c for c in sorted(RULES) if c.startswith(prefixes)):
            if number:
                report.line()
            report.rule(RULES[found])


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        # The process ends soon. Searching its syntax trees for garbage would add a third to it.
        gc.disable()
        atexit.register(gc.freeze)
    commands = {
        c.name or getattr(c.callback, "__name__", "") for c in other_app.registered_commands
    }
    app = other_app if given[:1] and given[0] in commands else port_app
    if app is port_app and given and not Path(given[0]).exists():
        for meant in difflib.get_close_matches(given[0], commands, n=1, cutoff=0.75):
            print(
                f"error: {given[0]} is no path or command. Did you mean {meant}?", file=sys.stderr
            )
            sys.exit(FAILED)
    try:
        app(given, prog_name="migrate")
    except Exception:
        # Python's own status for this is 1, which here means that the command did its job.
        traceback.print_exc()
        print("error: this is a fault in migrate. Please report it.", file=sys.stderr)
        sys.exit(FAILED)
