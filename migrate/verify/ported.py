"""The job that holds one ported class to its recording."""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.core.rl_module.rl_module import RLModule

from migrate.verify import recording
from migrate.verify.compare import compare_with_recording
from migrate.verify.loader import Loader
from migrate.verify.passes import seed_everything
from migrate.verify.replay import spaces_of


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
        outcome = compare_with_recording(cls, recorded, explain=loader.explain)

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
    notes = [*recorded["notes"], *outcome.notes, *_limits(recorded)]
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
        "is_script": bool(loader.scripts),
    }


def _limits(recorded: dict[str, Any]) -> list[str]:
    """What equal outputs do not show here."""
    notes = []
    episodes = recorded["episodes"]
    if any(episode["values"] is None for episode in episodes):
        notes.append("There is no value function to compare.")
    elif np.ptp(np.concatenate([episode["values"] for episode in episodes])) == 0:
        notes.append("The value is the same at every step: a stub critic proves nothing.")
    logits = np.concatenate([episode["logits"] for episode in episodes])
    if (logits == logits[0]).all():
        notes.append("The logits are the same at every step, so their equality shows little.")
    if recorded["settings"]["model_config"].get("custom_action_dist"):
        notes.append("The custom action distribution was not used or compared.")
    return notes
