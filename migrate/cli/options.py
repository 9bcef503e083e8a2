"""The options and the ending that commands share."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from migrate.codes.errors import MigrateError
from migrate.files.paths import printable
from migrate.report.printing import Report

DONE, WORK_LEFT, FAILED = 0, 1, 2


class OutputFormat(str, Enum):
    TEXT = "text"
    JSON = "json"


FormatOption = Annotated[OutputFormat, Option("--format", help="How to print the results.")]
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
    Option(metavar="DIR", help="Use its spaces, and of an old one its config and weights."),
]
Script = Annotated[
    str | None,
    Option(metavar='"FILE FLAGS"', help="The training command, as you would run it in PATH."),
]
LegacyPython = Annotated[
    str | None, Option(metavar="EXE", help="Run the old side with this Python and its Ray.")
]
Timeout = Annotated[
    float | None,
    Option(metavar="SECONDS", min=0.1, help="For each run: 120 of a class, 300 of a script."),
]


def checked_python(program: str | None) -> str | None:
    if program and not shutil.which(program):
        raise MigrateError(
            f"--legacy-python {program} is not a program. Give the `python` of the "
            "environment that has your old Ray, such as old-env/bin/python, or "
            "old-env\\Scripts\\python.exe on Windows."
        )
    return program


def warn_of_idle_patterns(paths: Sequence[Path], exclude: Sequence[str] | None) -> None:
    from migrate.files.discover import idle_patterns

    for pattern in idle_patterns(paths, exclude or []):
        advice = "Write it as in a .gitignore, from PATH or from the current folder."
        print(printable(f"warning: --exclude {pattern} matches nothing. {advice}"), file=sys.stderr)


@contextmanager
def reporting(output: OutputFormat, stderr: bool = False) -> Iterator[Report]:
    """Ends the command, with its exit status."""
    report = Report(output is OutputFormat.JSON, stderr)
    try:
        yield report
    except (MigrateError, OSError) as error:
        print(printable(f"error: {error}"), file=sys.stderr)
        report.document["error"] = str(error)
        raise typer.Exit(report.close(FAILED)) from None
    raise typer.Exit(report.close(WORK_LEFT if report.is_work_left else DONE))
