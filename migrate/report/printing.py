"""What a command prints: lines for people, or one JSON document for programs."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.progress import track
from rich.text import Text

from migrate.files.paths import printable

JSON_FORMAT = 1
_COLOURS = {
    **dict.fromkeys(("ported", "would port", "changed", "would change"), "green"),
    **dict.fromkeys(("equivalent", "healthy", "passed"), "green"),
    **dict.fromkeys(("not ported", "not checked", "manual", "plausible"), "yellow"),
    **dict.fromkeys(("different", "faulty", "failed"), "red"),
}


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


class Report:
    """Collects a command's results. JSON is printed as one document by `close`."""

    def __init__(self, as_json: bool, stderr: bool = False) -> None:
        self.as_json = as_json
        #: If so, the command ends with status 1.
        self.is_work_left = False
        self.document: dict[str, Any] = {"format": JSON_FORMAT}
        self.console = Console(highlight=False, soft_wrap=True, quiet=as_json, stderr=stderr)

    def line(self, text: str = "", status: str = "") -> None:
        label = Text(f"{status:<15}" if status else "", _COLOURS.get(status, "dim"))
        self.console.print(Text.assemble(label, printable(text)))

    def details(self, *texts: str) -> None:
        for text in texts:
            self.line(" " * 15 + text)

    def close(self, status: int) -> int:
        if self.as_json:
            print(json.dumps({**self.document, "exit_status": status}, indent=2))
        return status
