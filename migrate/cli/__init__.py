"""The command line. Commands import what they need themselves, so that `--help` is quick."""

from __future__ import annotations

import atexit
import difflib
import gc
import io
import sys
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import typer

from migrate.cli import rewriting, running
from migrate.cli.options import FAILED

_COMMANDS: dict[str, Callable[..., None]] = {
    "verify": running.verify,
    "doctor": running.doctor,
    "checkpoint": running.checkpoint,
    "undo": rewriting.undo,
    "explain": rewriting.explain,
}


def _app() -> typer.Typer:
    return typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


port_app, other_app = _app(), _app()
port_app.command(no_args_is_help=True)(rewriting.port)
for _name, _command in _COMMANDS.items():
    other_app.command(_name)(_command)


def main(arguments: Sequence[str] | None = None) -> None:
    given = list(sys.argv[1:] if arguments is None else arguments)
    if arguments is None:
        # The process ends soon. Searching its syntax trees for garbage would add a third to it.
        gc.disable()
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # A code page lacks most characters.
    app = other_app if given[:1] and given[0] in _COMMANDS else port_app
    if app is port_app and given and not Path(given[0]).exists():
        for meant in difflib.get_close_matches(given[0], _COMMANDS, n=1, cutoff=0.75):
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
