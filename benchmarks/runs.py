"""Runs a benchmark's learning runs in worker processes, and keeps each result in a file."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))

import loopback  # noqa: F401

# isort: split
import json
import multiprocessing
import os
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Any

Run = tuple[Any, ...]


def _start() -> None:
    import ray

    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100_000_000)


def _keep(function: Callable[..., Any], run: Run, path: Path) -> float:
    started, unfinished = time.monotonic(), path.with_suffix(".part")
    unfinished.write_text(json.dumps(function(*run)))
    unfinished.replace(path)
    return time.monotonic() - started


def results(
    name: str, function: Callable[..., Any], runs: Sequence[Run], jobs: int
) -> dict[Run, Any]:
    """`function(*run)` for each run. Those that are in build/`name`/ already are not repeated."""
    folder = ROOT / "build" / name
    folder.mkdir(parents=True, exist_ok=True)
    paths = {run: folder / ("-".join(map(str, run)) + ".json") for run in runs}
    missing = [run for run in runs if not paths[run].exists()]
    print(f"{len(runs) - len(missing)} of {len(runs)} runs are in {folder}.", flush=True)
    os.environ.update(OMP_NUM_THREADS="1", RAY_prestart_worker_first_driver="0")
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), _start) as pool:
        pending = {pool.submit(_keep, function, run, paths[run]): run for run in missing}
        try:
            for i, done in enumerate(as_completed(pending), 1):
                print(f"{i}/{len(missing)}:", *pending[done], f"{done.result():.0f} s", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    return {run: json.loads(path.read_text()) for run, path in paths.items()}


def summary(scores: Sequence[float], digits: int = 2) -> str:
    low, mean, high = (
        f"{x:.{digits}f}" for x in (min(scores), sum(scores) / len(scores), max(scores))
    )
    return f"{mean} ({low} to {high})"


def print_table(head: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    for cells in (head, ["---"] * len(head), *rows):
        print("|", " | ".join(cells), "|")
