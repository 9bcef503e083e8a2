"""The commands that run the user's code, in child processes."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from migrate.cli.options import (
    Checkpoint,
    Classes,
    Env,
    Exclude,
    FormatOption,
    LegacyPython,
    ModelConfig,
    OutputFormat,
    Script,
    Timeout,
    checked_python,
    reporting,
    warn_of_idle_patterns,
)
from migrate.codes import Level
from migrate.codes.errors import MigrateError
from migrate.files.paths import shown
from migrate.report.printing import progress


def verify(
    path: Annotated[Path, Argument(metavar="PATH", help="A migrated file or folder.")],
    script: Script = None,
    legacy: Annotated[
        Path | None, Option(metavar="DIR", help="The old code, if it is not in .migrate/.")
    ] = None,
    classes: Classes = None,
    env: Env = None,
    model_config: ModelConfig = None,
    checkpoint: Checkpoint = None,
    legacy_python: LegacyPython = None,
    emit_tests: Annotated[
        Path | None, Option(metavar="DIR", help="Write pytest files that need no legacy code.")
    ] = None,
    timeout: Timeout = None,
    output: FormatOption = OutputFormat.TEXT,
    exclude: Exclude = None,
) -> None:
    """Run each legacy class and its port on the same episodes, and compare them.

    With --script, it checks the run that your command starts: its models on its own env, its
    settings, one update, and a short trial. Your code runs, in a child process.

    Exit status: 0 if everything passed, 1 if something differs, fails or could not be checked, 2
    if the command failed.
    """
    from migrate.files.discover import checked_path
    from migrate.files.output import recover
    from migrate.report.sections import print_run, print_verdicts
    from migrate.sandbox.script import parse_command
    from migrate.sandbox.settings import load_settings
    from migrate.sandbox.targets import select
    from migrate.verify import run, targets
    from migrate.verify.script.run import verify_script

    with reporting(output) as report:
        path = checked_path(path)
        warn_of_idle_patterns([path], exclude)
        settings = load_settings(path, env, model_config, timeout, checkpoint, script)
        checked_python(legacy_python)
        if emit_tests:
            emit_tests.mkdir(parents=True, exist_ok=True)
        recover([path], may_write=False)
        legacy_path = legacy and checked_path(legacy)
        found = targets.find_targets(path, legacy_path, exclude or [], classes or [])
        if script is not None and (classes or emit_tests):
            raise MigrateError(
                "--script checks a whole run, so it excludes --class and --emit-tests."
            )
        if settings.script is not None and not (classes or emit_tests):
            command = parse_command(settings.script, path)
            checked = verify_script(command, found, settings, progress, legacy_path, legacy_python)
            print_run(report, checked)
            report.is_work_left = not checked.is_clean
            return
        if not found:
            raise MigrateError(
                f"There is no model class to verify in {shown(legacy or path)}. Give the folder "
                "that `migrate` ported, or the old code with --legacy DIR."
            )
        chosen = select(found, classes or [])
        verdicts = run.verify(chosen, settings, progress, legacy_python, emit_tests)
        print_verdicts(report, verdicts)
        report.is_work_left = not all(verdict.is_clean for verdict in verdicts)


def doctor(
    path: Annotated[Path, Argument(metavar="PATH", help="A Python file or folder.")],
    script: Script = None,
    classes: Classes = None,
    env: Env = None,
    model_config: ModelConfig = None,
    checkpoint: Checkpoint = None,
    timeout: Timeout = None,
    output: FormatOption = OutputFormat.TEXT,
    exclude: Exclude = None,
) -> None:
    """Say why a legacy model, a port or any RLModule would learn badly. Changes nothing.

    --class also takes pkg.mod:Class, for a module that is not under PATH.
    """
    from migrate.doctor.run import ABSTRACT, HEALTHY, examine
    from migrate.files.discover import checked_path
    from migrate.report.sections import print_examinations
    from migrate.sandbox.settings import load_settings

    with reporting(output) as report:
        path = checked_path(path)
        warn_of_idle_patterns([path], exclude)
        settings = load_settings(path, env, model_config, timeout, checkpoint, script)
        examined, findings = examine(path, classes or [], exclude or [], settings, progress)
        print_examinations(report, examined, findings)
        problems = any(finding.rule.level is Level.MANUAL for finding in findings)
        report.is_work_left = problems or {one.status for one in examined} - {ABSTRACT} != {HEALTHY}


def checkpoint(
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
        Option(metavar="ID|pkg.mod:Class", help="The env, for its spaces or a real observation."),
    ] = None,
    model_config: Annotated[
        Path | None, Option(metavar="FILE", help="Config keys that replace the checkpoint's.")
    ] = None,
    max_size: Annotated[float, Option(metavar="GB", min=0, help="The largest file to read.")] = 4,
    timeout: Annotated[
        float, Option(metavar="SECONDS", min=0.1, help="For building the modules.")
    ] = 120,
    output: FormatOption = OutputFormat.TEXT,
) -> None:
    """Convert a checkpoint of the old stack, without running anything in it.

    NEW/<policy id> is a plain RLModule checkpoint, with the filter and optimizer beside it. For a
    custom model, port its class first, and run this in the folder that it is imported from.
    """
    from migrate.checkpoint.run import convert_checkpoint
    from migrate.report.sections import print_conversion
    from migrate.sandbox.settings import read_config_file

    with reporting(output) as report:
        given = read_config_file(model_config) if model_config else {}
        conversion = convert_checkpoint(
            old, new, module or [], policy or [], env, given, max_size, timeout
        )
        print_conversion(report, conversion)
        report.is_work_left = any(entry["problems"] for entry in conversion.policies)
