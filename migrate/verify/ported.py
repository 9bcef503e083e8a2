"""The job that holds one ported class to its recording."""

from __future__ import annotations

import pkgutil
from collections.abc import Sequence
from typing import Any

import gymnasium
from ray.rllib.core.rl_module.rl_module import RLModule

from migrate.sandbox.child import serialization
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.loader import Loader, file_of
from migrate.sandbox.child.spaces import decode_spaces, describe_space
from migrate.verify.caveats import limits, quirks
from migrate.verify.compare import compare_with_recording
from migrate.verify.coverage import Coverage
from migrate.verify.replay import is_for_dqn


def check(job: Job, loader: Loader, file: str, legacy_failures: list[dict]) -> dict[str, Any]:
    recorded = serialization.load(file)
    try:
        cls = loader.load(job.module, job.qualname)
    except Exception as error:
        return {"differences": [f"the port cannot be imported: {loader.explain(error)}"]}
    if not (isinstance(cls, type) and issubclass(cls, RLModule)):
        return {"error": "it is not an RLModule; run `migrate` first"}
    return check_class(cls, recorded, loader, legacy_failures)


def check_class(
    cls: type, recorded: dict[str, Any], loader: Loader, legacy_failures: Sequence[dict] = ()
) -> dict[str, Any]:
    factory = recorded["settings"].get("connectors")
    connectors = pkgutil.resolve_name(factory) if factory else None
    with Coverage(loader) as coverage:
        outcome = compare_with_recording(cls, recorded, connectors, loader.explain)
    if outcome.why_unfinished:
        return {"error": outcome.why_unfinished}

    known = {failure["signature"] for failure in legacy_failures}
    missing = {
        f.missing_package for f in loader.failures if f.signature in known and f.missing_package
    }
    # What fails on both sides for want of a package is not the port's fault.
    excused = known if missing else set()
    problems = [
        f"Importing the port fails: {failure.error}"
        for failure in loader.failures
        if failure.file not in loader.scripts
        and (failure.signature not in excused or "ray." in failure.error)
    ]
    obs_space, action_space = decode_spaces(recorded["spaces"], gymnasium.spaces)
    notes = [*recorded["notes"], *outcome.notes, *quirks(recorded, obs_space), *limits(recorded)]
    if not outcome.differences:
        notes += coverage.notes(cls, ["compute_values"] * is_for_dqn(recorded))
    if missing:
        notes.append(f"Ran without {', '.join(sorted(missing))}, which is not installed.")
    if loader.scripts:
        notes.append("Only the definitions of the training script ran, not its training.")
    return {
        "differences": outcome.differences,
        "problems": problems[:1],
        "notes": notes,
        "largest_error": outcome.largest_error,
        "steps": recorded.get("real_steps") or sum(len(x["rewards"]) for x in recorded["episodes"]),
        "unreached": coverage.unreached_by_the_data(),
        "parts": [(file_of(part), part.__qualname__) for part in coverage.classes],
        "real_episodes": recorded["real_episodes"],
        "observation_space": describe_space(obs_space),
        "action_space": describe_space(action_space),
        "spaces_from": recorded["origin"],
        "legacy_ray": recorded["ray"],
    }
