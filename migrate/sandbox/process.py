"""Runs a job in a child process, under a time limit."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache, partial
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import psutil

from migrate.sandbox.child.job import FINISHED, JOB, LOG, RESULT, Job, last_words, main

#: A variable that every process inherits which a job starts.
_MARK = "MIGRATE_JOB"


@cache
def _context() -> Any:
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    # Importing torch and Ray takes longer than most checks, so children fork from one import.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["migrate.sandbox.preload"])
    return context


def _end(process: BaseProcess | subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(OSError, TypeError, psutil.Error):
        if hasattr(os, "killpg"):
            os.killpg(process.pid, signal.SIGKILL)  # type: ignore[arg-type]
        else:
            _end_family(psutil.Process(process.pid))
    process.kill()


def _end_family(process: psutil.Process) -> None:
    for one in (*process.children(recursive=True), process):
        with contextlib.suppress(psutil.Error):
            one.kill()


def _run_forked(folder: str, timeout: float) -> int | None:
    process = _context().Process(target=main, args=(folder,))
    process.start()
    try:
        process.join(timeout)
        return process.exitcode
    finally:
        _end(process)
        process.join()


def _run_with(job: Job, folder: str, timeout: float) -> int | None:
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONHOME", "VIRTUAL_ENV")}
    environment |= {**job.environment, _MARK: folder}
    with Path(folder, LOG).open("ab") as output:
        command = [
            job.python or sys.executable,
            "-B",
            str(Path(__file__).parent / "child" / "__main__.py"),
            folder,
        ]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _end(process)
        process.wait()
        if job.command:
            _end_descendants(folder)


def _end_descendants(folder: str) -> None:
    """Also those that have left the job's process group, or lost their parent."""
    marked = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get(_MARK) == folder
    ]
    for process in marked:
        with contextlib.suppress(psutil.Error):
            _end_family(process)


def run_job(job: Job) -> dict[str, Any]:
    """The job's result, or `{"error": why}` if it raised or its process hung, exited or died."""
    # Windows cannot remove a log that a process of the user's still has open.
    with tempfile.TemporaryDirectory(prefix="migrate-", ignore_cleanup_errors=True) as folder:
        result = Path(folder, RESULT)
        Path(folder, JOB).write_text(json.dumps(vars(job)))
        # A script starts Ray, which reads its environment when it is imported.
        run = partial(_run_with, job) if job.python or job.command else _run_forked
        status = run(folder, job.timeout)
        found = json.loads(result.read_text()) if result.exists() else {}
        if found.pop(FINISHED, False):
            return found
        if status is None:
            why = f"still running after {job.timeout:g} seconds; raise --timeout if it is slow"
        elif status < 0:
            name = signal.Signals(-status).name
            why = f"killed by {name}" + (", probably out of memory" * (name == "SIGKILL"))
        else:
            why = ": ".join([f"the process exited with status {status}", *last_words(folder)])
        return {"error": why, **found}
