"""`migrate checkpoint`: checks the request, has a child convert, and moves the result in place."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.files.discover import discover
from migrate.files.output import is_taken, staged
from migrate.files.paths import relative, shown
from migrate.sandbox.checkpoints import read_checkpoint
from migrate.sandbox.child.job import Job
from migrate.sandbox.process import run_job
from rlmodule_rnn._old_stack.sac import networks_in
from rlmodule_rnn.checkpoints.policies import OldPolicy

#: What building a module may take beyond ten times its checkpoint, in GB.
_SPARE_MEMORY = 2


@dataclass(frozen=True)
class Conversion:
    folder: Path
    #: For each policy, what was carried over and what is left to do.
    policies: list[dict[str, Any]]
    #: The policies that have no weights.
    skipped: list[str]


def convert_checkpoint(
    old: Path,
    new: Path,
    module_options: Sequence[str],
    only: Sequence[str],
    env: str | None,
    given: Mapping[str, Any],
    max_size: float,
    timeout: float,
) -> Conversion:
    """Each option is `pkg.mod:Class` or `NAME=pkg.mod:Class`. `given` is from `--model-config`."""
    old, new = old.resolve(), new.resolve()
    _check_destination(old, new)
    checkpoint = read_checkpoint(old, given, only, max_size)
    modules = _modules_for(checkpoint.policies, module_options)
    env = env or given.get("env")
    if not env and any(policy.spaces is None for policy in checkpoint.policies.values()):
        raise MigrateError(
            "Before Ray 1.5 a checkpoint did not hold its spaces. Name the env with --env."
        )
    here = Path.cwd().resolve()
    files = [here / (m.partition(":")[0].replace(".", "/") + ".py") for m in modules.values() if m]
    models = [policy.model_config for policy in checkpoint.policies.values()]
    networks = (own.get("custom_model") for x in models for own in networks_in(x).values())
    if env or any(model.get("custom_action_dist") for model in models) or any(networks):
        files += discover([here]).code  # One of them may register its name.
    config_files = {name: policy.config_file for name, policy in checkpoint.policies.items()}
    skipped, size = checkpoint.skipped, checkpoint.size
    del checkpoint  # The child reads its own.

    with staged(new) as folder:
        folder.mkdir()
        reading = {"given": given, "only": only, "max_size": max_size}
        job = Job(
            "migrate.checkpoint.job:run",
            timeout,
            memory_limit=_SPARE_MEMORY + 10 * size / 2**30,
            arguments={"old": str(old), "new": str(folder), "modules": modules, **reading},
            sources={str(file.resolve()): str(file) for file in files if file.is_file()},
            search_paths=[str(here)],
            folders=[str(here)],
            settings={"env": env, "env_config": given.get("env_config", {})},
        )
        if "error" in (result := run_job(job)):
            raise MigrateError(f"{result['error'].rstrip('.')}. Nothing was written.")
    for entry in result["policies"]:
        source = config_files[entry["policy"]]
        entry.update(path=relative(new / entry["policy"]), config_from=source and relative(source))
    return Conversion(new, result["policies"], skipped)


def _check_destination(old: Path, new: Path) -> None:
    if new.is_relative_to(old):
        raise MigrateError(
            f"{shown(new)} is inside the old checkpoint. Choose a folder outside it."
        )
    if is_taken(new):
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
