"""The third job: holds each policy of the migrated script to the recording of its old self."""

from __future__ import annotations

from functools import partial
from typing import Any

from ray.rllib.algorithms import Algorithm

from migrate.sandbox import real_run
from migrate.sandbox.child import serialization
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.launch import run_until_built
from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.sampler import WORKER_SETTINGS
from migrate.verify.ported import check_class
from migrate.verify.script.describing import agents_around
from migrate.verify.script.new_update import compare_update

_TRAINED_OTHERWISE = (
    "The old model trained on other outputs than it acted on, so the updates differ."
)


def run(
    job: Job, loader: Loader, policies: dict[str, Any], episodes: str, new: dict[str, Any]
) -> dict[str, Any]:
    """`policies` has the second job's files for each, and `new` is the first job's result."""
    return run_until_built(job, partial(_compare, job, loader, policies, episodes, new))


def _compare(
    job: Job,
    loader: Loader,
    policies: dict[str, Any],
    episodes: str,
    new: dict[str, Any],
    algorithm: Algorithm,
    given: object,
    env: object,
    build: object,
) -> dict[str, Any]:
    config = real_run.config_of(algorithm, given, env)
    specs = real_run.specs_of(config, serialization.load(episodes)["policies"])
    found: dict[str, Any] = {"models": {}, "updates": {}}
    for name, files in policies.items():
        spec, own = specs[name], config.get_config_for_module(name)
        # Each side runs with its own config, so that a lost or swapped one shows.
        settings = {key: getattr(own, key) for key in WORKER_SETTINGS}
        settings["model_config"] = dict(spec.model_config)
        recorded = serialization.load(files["recording"]) | {"settings": settings}
        model = found["models"][name] = check_class(spec.module_class, recorded, loader)
        job.publish(found)
        if any(note.startswith("On whole sequences") for note in model.get("notes", ())):
            found["updates"][name] = {"skipped": _TRAINED_OTHERWISE}
        elif "update" in files and not (model.get("error") or model["differences"]):
            try:
                recorded = serialization.load(files["update"]) | {"settings": settings}
                found["updates"][name] = compare_update(
                    own, name, spec, recorded, agents_around(name, new)
                )
            except Exception as error:
                found["updates"][name] = {"error": loader.explain(error)}
    return found
