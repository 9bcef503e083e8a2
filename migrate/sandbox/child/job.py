"""The entry point of a process that runs the user's code: a JSON job in, a JSON result out."""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

from migrate.sandbox.child.errors import NoSpaces, TrainingBlocked, describe_error
from migrate.sandbox.child.loader import Loader

#: The files in a job's folder.
JOB, RESULT, LOG = "job", "result", "log"
FINISHED = "is_finished"
NO_OLD_STACK = "this Ray no longer has the old API stack"


@dataclass(frozen=True)
class Job:
    #: `pkg.mod:function`, which is called with the job, a `Loader` and the `arguments`.
    task: str
    #: In seconds, and in GB.
    timeout: float = 120
    memory_limit: float = 8
    arguments: dict[str, Any] = field(default_factory=dict)
    #: The real path of each project file -> the file to read in its place.
    sources: dict[str, str] = field(default_factory=dict)
    search_paths: list[str] = field(default_factory=list)
    #: Those of the user's code, in which an error is located.
    folders: list[str] = field(default_factory=list)
    #: Whether the code may import what an earlier Ray, gym or NumPy had.
    is_legacy: bool = False
    #: The program to run it with, if not this Python.
    python: str | None = None
    #: The class that it is about, if any, and the env, spaces and config to run that with.
    module: str = "migrate"
    qualname: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    #: For a job that runs a script: its command, the copy of the project that it runs in, the
    #: project itself, which it may not change, and the variables of its environment.
    command: list[str] = field(default_factory=list)
    copy: str = ""
    project: str = ""
    environment: dict[str, str] = field(default_factory=dict)
    #: Where its result goes.
    folder: str = ""

    def publish(self, result: dict[str, Any]) -> None:
        """What it has so far, which is kept if the process then hangs or dies."""
        unfinished = Path(self.folder, f"{RESULT}.part")
        unfinished.write_text(json.dumps(result))
        unfinished.replace(Path(self.folder, RESULT))

    def finish(self, result: dict[str, Any]) -> NoReturn:
        self.publish({**result, FINISHED: True})
        os._exit(0)  # Threads that the code started must not keep the process alive.


def last_words(folder: str) -> list[str]:
    """The last line that a job has printed, if any."""
    log = Path(folder, LOG)
    return log.read_text("utf-8", "replace").strip().splitlines()[-1:] if log.exists() else []


def _confine(job: Job, log_file: Path) -> None:
    log = os.open(log_file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # Those of a Windows console fail on a file, and a code page lacks most characters.
    sys.stdout = sys.stderr = os.fdopen(log, "w", 1, "utf-8", "backslashreplace")
    sys.stdin = os.fdopen(os.dup(0), encoding="utf-8")
    # Windows removes a variable that is set to nothing.
    os.environ.update(CUDA_VISIBLE_DEVICES="-1" if os.name == "nt" else "", MPLBACKEND="Agg")
    sys.argv = [job.module]
    sys.dont_write_bytecode = True
    warnings.simplefilter("ignore")
    with contextlib.suppress(AttributeError, OSError):
        os.setsid()  # So that a time limit also ends the processes that the code starts.
    import torch

    torch.set_num_threads(1)
    with contextlib.suppress(ImportError, OSError, ValueError):
        import resource

        pages = int(Path("/proc/self/statm").read_text().split()[5])
        limit = pages * resource.getpagesize() + int(job.memory_limit * 2**30)
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))


def has_old_stack() -> bool:
    importlib.import_module("ray.rllib")  # Or it is Ray that is missing.
    try:
        for name in ("models.modelv2", "evaluation.rollout_worker"):
            importlib.import_module(f"ray.rllib.{name}")
    except ModuleNotFoundError as error:
        if (error.name or "").startswith("ray."):
            return False
        raise
    return True


def _run(job: Job) -> dict[str, Any]:
    # Not at the top, since the parent process does without torch and Ray.
    from migrate.sandbox.child.tensors import seed_everything

    if job.is_legacy and not has_old_stack():
        return {"error": f"{NO_OLD_STACK}. Give --legacy-python EXE, whose Ray has it"}
    module, _, function = job.task.partition(":")
    task = getattr(importlib.import_module(module), function)
    loader = Loader(job.sources)
    if job.is_legacy:
        from migrate.sandbox.child import old_names

        old_names.install()
        loader.prepare = old_names.supply_moved_names
    with contextlib.nullcontext() if job.command else loader.active(job.search_paths):
        try:
            seed_everything(0)
            return task(job, loader, **job.arguments)
        except (Exception, TrainingBlocked) as error:
            cause = (isinstance(error, NoSpaces) and error.__cause__) or error
            advice = ". No generic spaces fit: give --env, and --model-config if it has options"
            return {
                "error": loader.explain(cause) + ("" if cause is error else advice),
                "abstract": isinstance(cause, NotImplementedError) or "abstract" in str(cause),
            }


def main(folder: str) -> None:
    job = Job(**{**json.loads(Path(folder, JOB).read_text()), "folder": folder})
    try:
        _confine(job, Path(folder, LOG))
        result = _run(job)
    except BaseException as error:
        result = {"error": describe_error(error, job.folders)}
    job.finish(result)
