"""The job that holds one ported class to its recording."""

from __future__ import annotations

import pkgutil
from typing import Any

from ray.rllib.core.rl_module.rl_module import RLModule

from migrate.verify import recording
from migrate.verify.caveats import limits, quirks
from migrate.verify.compare import compare_with_recording
from migrate.verify.coverage import Coverage
from migrate.verify.loader import Loader
from migrate.verify.passes import seed_everything
from migrate.verify.replay import is_for_dqn, spaces_of


def check(job: dict[str, Any]) -> dict[str, Any]:
    recorded = recording.load(job["recording"])
    loader = Loader(job["sources"])
    with loader.active(job["search_paths"]):
        try:
            seed_everything(0)
            cls = loader.load(job["module"], job["qualname"])
        except Exception as error:
            return {"differences": [f"the port cannot be imported: {loader.explain(error)}"]}
        if not (isinstance(cls, type) and issubclass(cls, RLModule)):
            return {"error": "it is not an RLModule; run `migrate` first"}
        factory = recorded["settings"].get("connectors")
        connectors = pkgutil.resolve_name(factory) if factory else None
        with Coverage(job["sources"]) as coverage:
            outcome = compare_with_recording(cls, recorded, connectors, loader.explain)
    if outcome.obstacle:
        return {"error": outcome.obstacle}

    known = {failure["signature"] for failure in job["legacy_failures"]}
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
    notes = [*recorded["notes"], *outcome.notes, *quirks(recorded), *limits(recorded)]
    if not outcome.differences:
        notes += coverage.notes(cls, ["compute_values"] * is_for_dqn(recorded))
    if missing:
        notes.append(f"Ran without {', '.join(sorted(missing))}, which is not installed.")
    if loader.scripts:
        notes.append("Only the definitions of the training script ran, not its training.")
    obs_space, action_space = map(recording.describe_space, spaces_of(recorded))
    return {
        "differences": outcome.differences,
        "problems": problems[:1],
        "notes": notes,
        "largest_error": outcome.largest_error,
        "steps": sum(len(episode["rewards"]) for episode in recorded["episodes"]),
        "real_episodes": recorded["real_episodes"],
        "observation_space": obs_space,
        "action_space": action_space,
        "spaces_from": recorded["origin"],
        "legacy_ray": recorded["ray"],
    }
