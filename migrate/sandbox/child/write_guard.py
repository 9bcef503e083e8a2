"""Keeps a script from changing files that were there before it, outside its scratch folder."""

from __future__ import annotations

import os
import shutil
import sys
from typing import Any

_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC | os.O_APPEND
#: Python's audit events that change a path, and the places of such paths among their arguments.
_CHANGES = {
    "os.mkdir": (0,),
    "os.remove": (0,),
    "os.rename": (0, 1),
    "os.rmdir": (0,),
    "shutil.rmtree": (0,),
}
_ALWAYS_FREE = ("/dev/", "/proc/")
#: Windows has its pipes and `nul` here.
_DEVICES = "\\\\.\\"


def guard_files(project: str, scratch: str) -> None:
    """For the rest of the process. Code outside Python can still write wherever it likes."""
    made: set[str] = set()

    def check(path: object, event: str) -> None:
        if not isinstance(path, (str, bytes, os.PathLike)):
            return
        folder, name = os.path.split(os.path.abspath(os.fsdecode(path)))
        if folder.startswith(_DEVICES):
            return
        real = os.path.join(os.path.realpath(folder), name)
        if event == "open" and os.path.islink(real):
            link, real = real, os.path.realpath(real)
            if link.startswith(scratch) and os.path.isfile(real):
                os.remove(link)
                shutil.copy(real, link)
                return
        if real.startswith((scratch + os.sep, *_ALWAYS_FREE, *made)):
            return
        if event == "os.mkdir" and os.path.isdir(real):
            return
        if real.startswith(project + os.sep) or os.path.lexists(real):
            raise PermissionError(
                f"the script would change {real}, and a check must leave your files alone. Give "
                "it a relative path, or one that does not exist yet"
            )
        made.add(real)

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITES:
            check(arguments[0], event)
        # With a folder's descriptor, it is a part of a removal that has been allowed.
        elif event in _CHANGES and not (event[:3] == "os." and arguments[-1] not in (-1, None)):
            for place in _CHANGES[event]:
                check(arguments[place], event)

    getattr(sys, "addaudithook", lambda hook: None)(on_event)  # New in Python 3.8.
