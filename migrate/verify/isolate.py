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
from functools import cache
from pathlib import Path
from typing import Any

from migrate.verify import child


@cache
def _context() -> Any:
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    # Importing torch and Ray takes longer than most checks, so children fork from one import.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["migrate.verify.preload"])
    return context


def _end(pid: int | None, process: Any) -> None:
    with contextlib.suppress(AttributeError, OSError, TypeError):
        os.killpg(pid, signal.SIGKILL)  # type: ignore[arg-type]
    process.kill()


def _run_forked(job_file: Path, timeout: float) -> int | None:
    process = _context().Process(target=child.main, args=(str(job_file),))
    process.start()
    try:
        process.join(timeout)
        return process.exitcode
    finally:
        _end(process.pid, process)
        process.join()


def _run_with(python: str, job_file: Path, log: Path, timeout: float) -> int | None:
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONHOME", "VIRTUAL_ENV")}
    with log.open("ab") as output:
        command = [python, "-B", child.__file__, str(job_file)]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _end(process.pid, process)
        process.wait()


def run_job(job: dict[str, Any], timeout: float, python: str | None = None) -> dict[str, Any]:
    """The job's result, or `{"error": why}` if the process hung, exited or was killed."""
    with tempfile.TemporaryDirectory(prefix="migrate-") as scratch:
        job_file, result, log = (Path(scratch, name) for name in ("job", "result", "log"))
        job_file.write_text(json.dumps({**job, "result": str(result), "log": str(log)}))
        status = (
            _run_with(python, job_file, log, timeout) if python else _run_forked(job_file, timeout)
        )
        if status == 0 and result.exists():
            return json.loads(result.read_text())
        if status is None:
            return {
                "error": f"still running after {timeout:g} seconds; raise --timeout if it is slow"
            }
        if status < 0:
            name = signal.Signals(-status).name
            return {
                "error": f"killed by {name}" + (", probably out of memory" * (name == "SIGKILL"))
            }
        last = log.read_text(errors="replace").strip().splitlines()[-1:] if log.exists() else []
        return {"error": ": ".join([f"the process exited with status {status}", *last])}
