"""`migrate checkpoint`: checks the request, has a child convert, and moves the result in place."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.checkpoint.reading import read_checkpoint
from migrate.codes.errors import MigrateError
from migrate.report.printing import Report, relative, shown
from migrate.verify.isolate import run_job
from rlmodule_rnn.checkpoints.files import MAX_SIZE
from rlmodule_rnn.checkpoints.policies import OldPolicy

#: What building a module may take beyond ten times its checkpoint, in GB.
_SPARE_MEMORY = 2


@dataclass(frozen=True)
class Request:
    old: Path
    new: Path
    #: Each is `pkg.mod:Class` or `NAME=pkg.mod:Class`.
    modules: Sequence[str] = ()
    only: Sequence[str] = ()
    env: str | None = None
    #: What `--model-config` says.
    given: Mapping[str, Any] = field(default_factory=dict)
    max_size: float = MAX_SIZE
    timeout: float = 120


def convert_checkpoint(request: Request, report: Report) -> bool:
    """Returns whether nothing is left to do."""
    old, new = request.old.resolve(), request.new.resolve()
    _check_destination(old, new)
    checkpoint = read_checkpoint(old, request.given, request.only, request.max_size)
    modules = _modules_for(checkpoint.policies, request.modules)
    env = request.env or request.given.get("env")
    if not env and any(policy.spaces is None for policy in checkpoint.policies.values()):
        raise MigrateError(
            "Before Ray 1.5 a checkpoint did not hold its spaces. Name the env with --env."
        )
    here = Path.cwd().resolve()
    files = [here / (m.partition(":")[0].replace(".", "/") + ".py") for m in modules.values() if m]
    job = {
        "task": "migrate.checkpoint.job:run",
        "module": "migrate",
        "old": str(old),
        "given": request.given,
        "only": list(request.only),
        "max_size": request.max_size,
        "modules": modules,
        "env": env,
        "sources": {str(file.resolve()): str(file) for file in files if file.is_file()},
        "search_paths": [str(here)],
        "folders": [str(here)],
        "memory_limit": _SPARE_MEMORY + 10 * checkpoint.size / 2**30,
    }
    sources = {name: policy.config_file for name, policy in checkpoint.policies.items()}
    skipped = checkpoint.skipped
    del checkpoint  # The child reads its own.

    new.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=new.parent, prefix=".migrate-") as scratch:
        (staged := Path(scratch, "new")).mkdir()
        result = run_job({**job, "new": str(staged)}, request.timeout)
        if "error" in result:
            raise MigrateError(f"{result['error'].rstrip('.')}. Nothing was written.")
        os.replace(staged, new)

    for entry in result["policies"]:
        source = sources[entry["policy"]]
        entry.update(path=relative(new / entry["policy"]), config_from=source and relative(source))
        _describe(entry, report)
    for name in skipped:
        report.line(f"{name}  has no weights", "skipped")
    report.document |= {"converted": result["policies"], "skipped": skipped}
    report.line(
        f"Next: rlmodule_rnn.Agent.from_checkpoint({relative(new)!r}) to act, or "
        f"rlmodule_rnn.resume(config, {relative(new)!r}) to train."
    )
    return not any(entry["problems"] for entry in result["policies"])


def _check_destination(old: Path, new: Path) -> None:
    if new.is_relative_to(old):
        raise MigrateError(
            f"{shown(new)} is inside the old checkpoint. Choose a folder outside it."
        )
    if new.exists() and (not new.is_dir() or any(new.iterdir())):
        raise MigrateError(f"{shown(new)} already exists. Remove it or choose another folder.")


def _modules_for(
    policies: Mapping[str, OldPolicy], options: Sequence[str]
) -> dict[str, str | None]:
    """The class of each policy, or None for RLlib's own model."""
    customs = {
        name: str(custom)
        for name, policy in policies.items()
        if (custom := policy.model_config.get("custom_model"))
    }
    chosen: dict[str, str] = {}
    for option in options:
        name, _, reference = option.rpartition("=")
        if not re.fullmatch(r"[\w.-]+:[\w.]+", reference) or ".py:" in reference:
            raise MigrateError(
                f"--module {option} is not of the form pkg.mod:Class. For the class Net in "
                "models/net.py, write models.net:Net."
            )
        if name in chosen or (name and name not in (*policies, *customs.values())):
            raise MigrateError(
                f"Give --module once, or once for each policy as NAME=pkg.mod:Class, where NAME is "
                f"one of {sorted({*policies, *customs.values()})}."
            )
        chosen[name] = reference
    result = {name: chosen.get(name) or chosen.get(customs.get(name, name)) for name in policies}
    waiting = [name for name in customs or policies if not result[name]]
    models = sorted({customs[name] for name in waiting if name in customs})
    if "" in chosen and len(models) < 2:
        return result | dict.fromkeys(waiting, chosen[""])
    if len(models) > 1:
        raise MigrateError(
            f"The policies have the custom models {models}. Name the ported class of each, as in "
            f"--module {models[0]}=pkg.mod:Class."
        )
    if models:
        raise MigrateError(
            f"The policy {waiting[0]!r} has the custom model {models[0]!r}. Port it with `migrate "
            "PATH`, then name the class with --module pkg.mod:Class."
        )
    return result


def _describe(entry: dict[str, Any], report: Report) -> None:
    report.line(f"{entry['policy']}  {entry['module']}  {entry['path']}", "converted")
    report.detail(f"{entry['observation_space']} -> {entry['action_space']}")
    carried = [f"{entry['weights']} weights"]
    carried += [f"filter of {entry['filter_count']} observations"] * bool(entry["filter_count"])
    carried += ["optimizer" if entry["optimizer"] else "no optimizer state"]
    carried += [f"iteration {entry['iteration']}"] * bool(entry["iteration"])
    carried += [f"config from {entry['config_from']}"] * bool(entry["config_from"])
    report.detail(", ".join(carried))
    for note in entry["notes"]:
        report.detail(note)
    for problem in entry["problems"]:
        report.line(problem, "manual")
