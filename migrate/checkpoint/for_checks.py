"""`--checkpoint` of `verify` and `doctor`: runs a class with the first policy that fits it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Job = dict[str, Any]


@dataclass(frozen=True)
class Attempt:
    result: dict[str, Any]
    #: The settings that it ran with.
    settings: dict[str, Any]
    note: str | None = None
    #: Why it ran without the checkpoint, if it did.
    misfit: str | None = None


def policy_settings(path: Path, flags: Mapping[str, Any], scratch: Path) -> dict[str, Job]:
    """The settings of each policy. Its spaces and weights are in a file under `checkpoint`."""
    from migrate.checkpoint.reading import read_checkpoint  # With NumPy, so only on demand.
    from migrate.verify import recording, tagged

    policies = read_checkpoint(path, flags).policies
    customs = {n: p for n, p in policies.items() if p.model_config.get("custom_model")}
    settings = {}
    for number, (name, policy) in enumerate((customs or policies).items()):
        file = scratch / f"policy-{number}.npz"
        spaces = [recording.encode_space(space) for space in policy.spaces or ()]
        recording.save(file, {"spaces": spaces, "weights": policy.weights})
        settings[name] = {
            "checkpoint": str(file),
            "model_config": tagged.tag(policy.model_config),
            "observation_filter": "MeanStdFilter" if policy.statistics else "NoFilter",
            **{key: policy.env_settings[key] for key in ("normalize_actions", "clip_actions")},
        }
    return settings


def run_with_policy(job: Job, policies: Mapping[str, Job], run: Callable[[Job], Job]) -> Attempt:
    """A folder may hold many classes, of which a checkpoint has the weights of only some."""
    misfit: str | None = None
    note: str | None
    for name, own in policies.items():
        settings = job["settings"] | own
        result = run(job | {"settings": settings})
        if "error" not in result:
            note = f"Ran with the spaces, config and weights of the checkpoint's {name!r}."
            return Attempt(result, settings, note)
        misfit = misfit or f"with the checkpoint's {name!r}: {result['error'].rstrip('.')}"
    note = misfit and f"Ran without the checkpoint. It fails {misfit}."
    return Attempt(run(job), job["settings"], note, misfit)
