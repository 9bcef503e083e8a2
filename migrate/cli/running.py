"""The commands that run the user's code, in child processes."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from migrate.cli.options import (
    Checkpoint,
    Classes,
    Env,
    Exclude,
    FormatOption,
    ModelConfig,
    OutputFormat,
    Timeout,
    reporting,
)
from migrate.codes import Level
from migrate.codes.errors import MigrateError
from migrate.files.paths import shown
from migrate.report.printing import progress


def verify(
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
    output: FormatOption = OutputFormat.TEXT,
    exclude: Exclude = None,
) -> None:
    """Run each legacy class and its port on the same episodes, and compare them.

    This imports your code, in a child process. Exit status: 0 if every class is equivalent, 1 if
    one is different or could not be checked, 2 if the command failed.
    """
    from migrate.files.discover import checked_path
    from migrate.files.output import recover
    from migrate.report.sections import print_verdicts
    from migrate.sandbox.settings import load_settings
    from migrate.sandbox.targets import select
    from migrate.verify import run, targets

    with reporting(output) as report:
        path = checked_path(path)
        settings = load_settings(path, env, model_config, timeout, checkpoint)
        if legacy_python and not shutil.which(legacy_python):
            raise MigrateError(
                f"--legacy-python {legacy_python} is not a program. Give the `python` of the "
                "environment that has your old Ray, such as old-env/bin/python."
            )
        if emit_tests:
            emit_tests.mkdir(parents=True, exist_ok=True)
        recover([path], may_write=False)
        legacy_path = legacy and checked_path(legacy)
        found = targets.find_targets(path, legacy_path, exclude or [], classes or [])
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
        settings = load_settings(path, env, model_config, timeout, checkpoint)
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
