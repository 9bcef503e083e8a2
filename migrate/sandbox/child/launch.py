"""Runs a script until it is about to build an algorithm, directly or as Tune's first trial."""

from __future__ import annotations

import importlib
import inspect
import os
import random
import runpy
import sys
import traceback
from collections.abc import Callable
from typing import Any

import ray

from migrate.sandbox.child import first_trial
from migrate.sandbox.child.errors import describe_error
from migrate.sandbox.child.job import Job, last_words
from migrate.sandbox.child.tensors import seed_everything
from migrate.sandbox.child.write_guard import guard_files

#: What the script gives `ray.init` that is kept.
_OF_THE_USERS = ("namespace", "resources")


def run_until_built(job: Job, instead: Callable[..., dict[str, Any]]) -> dict[str, Any]:
    """Calls `instead(algorithm, config, env, build)` in place of the algorithm's constructor.

    Its result ends the process, so that none of the script's own clean-up runs. This function
    returns only if the script never got there, and then says why.
    """
    base = _algorithm_base()
    construct = base.__init__

    def stop(
        self: object, config: object = None, env: object = None, *_: object, **__: object
    ) -> None:
        base.__init__ = construct
        try:
            job.finish(instead(self, config, env, lambda own: construct(self, config=own)))
        except BaseException as error:
            job.finish({"is_reached": True, **crash(job, error)})

    base.__init__ = stop
    classes = base.__subclasses__()
    for cls in classes:
        classes += cls.__subclasses__()
        # Ray's mark of a deprecated class keeps the constructor that it found.
        cells = getattr(vars(cls).get("__init__"), "__closure__", None) or ()
        if any(cell.cell_contents is construct for cell in cells):
            del cls.__init__
    first_trial.install()
    _keep_ray_local()
    try:
        _run_as_main(job)
    except SystemExit as error:
        said = last_words(job.folder)
        said = [error.code] if isinstance(error.code, str) else said * bool(error.code)
        return {"error": ": ".join(["it exits before it builds an algorithm", *said])}
    except EOFError as error:
        why = "it asks for input, which a check cannot give. Pass the answer as a flag"
        return {**crash(job, error), "error": why}
    except BaseException as error:
        return crash(job, error)
    finally:
        base.__init__ = construct
    return {"error": "it ends without building an algorithm. Give the flags with which it trains"}


def crash(job: Job, error: BaseException) -> dict[str, Any]:
    """With the places in the user's code that the error passed, innermost last."""
    if error.__cause__ and not _users_frames(job, error):
        error = error.__cause__ if _users_frames(job, error.__cause__) else error
    text = describe_error(error, []).replace(job.copy, job.project)
    return {"error": text, "frames": _users_frames(job, error)}


def _users_frames(job: Job, error: BaseException) -> list[tuple[str, int | None, str | None]]:
    frames = (f for f in traceback.extract_tb(error.__traceback__) if f.filename in job.sources)
    return [(os.path.relpath(f.filename, job.copy), f.lineno, f.line) for f in frames]


def _algorithm_base() -> Any:
    try:
        return importlib.import_module("ray.rllib.algorithms.algorithm").Algorithm
    except ImportError:
        return importlib.import_module("ray.rllib.agents.trainer").Trainer


def _keep_ray_local() -> None:
    """Whatever cluster, GPUs and memory the script asks for."""
    start = ray.init

    def init(*args: object, **kwargs: object) -> object:
        os.environ.pop("RAY_ADDRESS", None)
        own = {key: kwargs[key] for key in _OF_THE_USERS if key in kwargs}
        local = {"address": "local"} if '"local"' in (inspect.getdoc(start) or "") else {}
        # It draws ports, as many as its version needs, and both sides must draw alike after it.
        state = random.getstate()
        context = start(
            num_cpus=8,
            num_gpus=0,
            include_dashboard=False,
            object_store_memory=500_000_000,
            ignore_reinit_error=True,
            _node_ip_address="127.0.0.1",
            **local,
            **own,
        )
        random.setstate(state)
        return context

    ray.init = init


def _run_as_main(job: Job) -> None:
    os.chdir(job.copy)
    guard_files(job.project, os.environ["RAY_TMPDIR"])
    # A project that is installed for development must be imported from the copy too.
    inside = [x for x in sys.path if (x + os.sep).startswith(job.project + os.sep)]
    moved = [x.replace(job.project, job.copy, 1) for x in inside if "site-packages" not in x]
    sys.path[:0] = moved
    sys.path.append(job.copy)
    seed_everything(0)
    if job.command[0] == "-m":
        sys.argv = job.command[1:]
        sys.path.insert(0, job.copy)
        runpy.run_module(job.command[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = [os.path.join(job.copy, job.command[0]), *job.command[1:]]
        sys.path.insert(0, os.path.dirname(sys.argv[0]))
        runpy.run_path(sys.argv[0], run_name="__main__")
