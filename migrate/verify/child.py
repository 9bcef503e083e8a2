"""The entry point of a process that runs the user's code: a JSON job in, a JSON result out."""

from __future__ import annotations

import contextlib
import importlib
import importlib.util
import json
import os
import sys
import traceback
import warnings
from pathlib import Path
from typing import Any


class CannotCheck(Exception):
    """The message says why, in words for the report."""


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or "allocate memory" in str(error)


def describe_error(error: BaseException, folders: list[str]) -> str:
    """The error on one line, with the last place in the user's code that it passed."""
    if isinstance(error, CannotCheck):
        return str(error)
    text = " ".join(str(error).split())
    if is_out_of_memory(error):
        text = "out of memory: " + text
    elif isinstance(error, SystemExit):
        text = f"the code called exit({text})"
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [
        f for f in frames if f.filename.startswith(tuple(folders)) and not _is_library(f.filename)
    ]
    place = f" ({Path(theirs[-1].filename).name}:{theirs[-1].lineno})" if theirs else ""
    return f"{type(error).__name__}{': ' * bool(text)}{text[:300]}{place}"


def _is_library(filename: str) -> bool:
    ours = Path(__file__).parents[2]
    packages = tuple(str(ours / name) + os.sep for name in ("migrate", "rlmodule_rnn"))
    return "site-packages" in filename or filename.startswith(packages)


def _confine(job: dict[str, Any]) -> None:
    log = os.open(job["log"], os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.environ.update(CUDA_VISIBLE_DEVICES="", MPLBACKEND="Agg")
    sys.argv = [job["module"]]
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    with contextlib.suppress(AttributeError, OSError):
        os.setsid()  # So that a time limit also ends the processes that the code starts.
    import torch

    torch.set_num_threads(1)
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = pages * resource.getpagesize() + int(job["memory_limit"] * 2**30)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def main(job_file: str) -> None:
    job = json.loads(Path(job_file).read_text())
    try:
        _confine(job)
        module, _, function = job["task"].partition(":")
        result = getattr(importlib.import_module(module), function)(job)
    except BaseException as error:
        result = {"error": describe_error(error, job["folders"])}
    Path(job["result"]).write_text(json.dumps(result))
    os._exit(0)  # Threads that the code started must not keep the process alive.


if __name__ == "__main__":
    # Load our package alone: the rest of its site-packages is for another Python.
    del sys.path[0]
    _spec = importlib.util.spec_from_file_location(
        "migrate", Path(__file__).parents[1] / "__init__.py"
    )
    assert _spec is not None
    sys.modules["migrate"] = importlib.util.module_from_spec(_spec)
    importlib.import_module("migrate.verify.child").main(sys.argv[1])
