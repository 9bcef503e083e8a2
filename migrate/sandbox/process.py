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

from migrate.sandbox.child.job import JOB, LOG, RESULT, Job, main


@cache
def _context() -> Any:
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    # Importing torch and Ray takes longer than most checks, so children fork from one import.
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["migrate.sandbox.preload"])
    return context


def _end(process: BaseProcess | subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(AttributeError, OSError, TypeError):
        os.killpg(process.pid, signal.SIGKILL)  # type: ignore[arg-type]
    process.kill()


def _run_forked(folder: str, timeout: float) -> int | None:
    process = _context().Process(target=main, args=(folder,))
    process.start()
    try:
        process.join(timeout)
        return process.exitcode
    finally:
        _end(process)
        process.join()


def _run_with(python: str, folder: str, timeout: float) -> int | None:
    environment = {k: v for k, v in os.environ.items() if k not in ("PYTHONHOME", "VIRTUAL_ENV")}
    with Path(folder, LOG).open("ab") as output:
        command = [python, "-B", str(Path(__file__).parent / "child" / "__main__.py"), folder]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment)
    try:
        return process.wait(timeout)
    except subprocess.TimeoutExpired:
        return None
    finally:
        _end(process)
        process.wait()


def run_job(job: Job) -> dict[str, Any]:
    """The job's result, or `{"error": why}` if it raised or its process hung, exited or died."""
    with tempfile.TemporaryDirectory(prefix="migrate-") as folder:
        result, log = Path(folder, RESULT), Path(folder, LOG)
        Path(folder, JOB).write_text(json.dumps(vars(job)))
        run = partial(_run_with, job.python) if job.python else _run_forked
        status = run(folder, job.timeout)
        if status == 0 and result.exists():
            return json.loads(result.read_text())
        if status is None:
            why = f"still running after {job.timeout:g} seconds; raise --timeout if it is slow"
        elif status < 0:
            name = signal.Signals(-status).name
            why = f"killed by {name}" + (", probably out of memory" * (name == "SIGKILL"))
        else:
            last = log.read_text(errors="replace").strip().splitlines()[-1:] if log.exists() else []
            why = ": ".join([f"the process exited with status {status}", *last])
        return {"error": why}
