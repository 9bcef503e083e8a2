"""The doctor's jobs: to tell which classes are RLModules, and to examine one."""

from __future__ import annotations

import linecache
import pkgutil
import re
import traceback
from contextlib import suppress
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium import Env
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.checks import examine
from migrate.doctor.harness import LENGTHS, Harness, one_line, place_of_error
from migrate.doctor.lengths import check_lengths
from migrate.doctor.module_harness import ModuleHarness
from migrate.sandbox.child import serialization
from migrate.sandbox.child.choosing import choose_spaces
from migrate.sandbox.child.errors import NoSpaces, first_success, is_out_of_memory
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.random_env import RandomEnv
from migrate.sandbox.child.serialization import untag
from migrate.sandbox.child.spaces import describe_space
from migrate.sandbox.child.tensors import seed_everything
from migrate.sandbox.child.weights import load_strictly

_LACKS_STATE = re.compile(r"'NoneType' object|list index out of range|not enough values|'state_in'")
_USES_STATE = re.compile(r"state|seq_lens|hidden|STATE_IN|add_time")


def run(job: Job, loader: Loader, path: str) -> dict[str, Any]:
    cls = loader.load(job.module, job.qualname)
    findings, notes = _examine(cls, job.settings, loader, Path(path))
    return {"findings": [{**asdict(f), "path": str(f.path)} for f in findings], "notes": notes}


def modules_among(job: Job, loader: Loader, names: list[str]) -> dict[str, Any]:
    """For each dotted name that can be imported, whether it is the class of a single RLModule."""
    found = {}
    for name in names:
        with suppress(Exception):
            cls = pkgutil.resolve_name(name)
            found[name] = issubclass(cls, RLModule) and not issubclass(cls, MultiRLModule)
    return {"is_module": found}


def _harness(cls: type, settings: dict[str, Any], env: Env, lengths: list[int]) -> Harness:
    seed_everything(0)
    harness: Harness
    if issubclass(cls, RLModule):
        model_config = {"max_seq_len": 20, **untag(settings["model_config"], gymnasium.spaces)}
        spec = RLModuleSpec(cls, model_config=model_config)
        harness = ModuleHarness(spec, env, settings.get("observation_filter", "NoFilter"), lengths)
    else:
        # Here, so that RLModules can be examined on a Ray that has no old stack.
        from migrate.doctor.legacy_harness import LegacyHarness

        harness = LegacyHarness(cls, env, settings, lengths)
    if "checkpoint" in settings:
        load_strictly(harness.model, serialization.load(settings["checkpoint"])["weights"])
    return harness


def _examine(
    cls: type, settings: dict[str, Any], loader: Loader, path: Path
) -> tuple[list[Finding], list[str]]:
    try:
        chosen = choose_spaces(cls, settings, loader, lambda env: _harness(cls, settings, env, [2]))
    except NoSpaces as error:
        if error.__cause__ and _is_about_state(error.__cause__):
            return [_failure(cls, error.__cause__, path)], []
        raise
    # Generic observations are positive, since uncentred ones are what saturates a core.
    made_up = RandomEnv(*chosen.spaces, tame=chosen.origin == "generic")
    plays = product(filter(None, (chosen.env, made_up)), (LENGTHS, [12, 12]))
    try:
        (env, _), harness, first_error = first_success(
            lambda play: _harness(cls, settings, *play), plays, fatal=(NotImplementedError,)
        )
    except Exception as error:
        is_fatal = is_out_of_memory(error) or isinstance(error, NotImplementedError)
        if is_fatal or settings.keys() & {
            "checkpoint",
            "saved_spaces",
        }:  # It may be the checkpoint of another class.
            raise
        return [_failure(cls, error, path)], []
    obs, actions = map(describe_space, chosen.spaces)
    source = "generic spaces" if chosen.origin == "generic" else f"spaces of {chosen.origin}"
    kind = "real" if env is chosen.env else "made-up"
    notes = [f"{source}: {obs} -> {actions}; {len(harness.steps)} {kind} steps", *chosen.notes]
    if first_error:
        notes.append(f"The first attempt raised {loader.explain(first_error)}.")

    def longest_within(most: int) -> int:
        # An untrained policy may fail early, so a stated limit counts too.
        stated = getattr(getattr(env, "spec", None), "max_episode_steps", None)
        return stated or len(_harness(cls, settings, env, [most]).steps)

    too_short = check_lengths(harness, longest_within) if env is chosen.env else []
    return examine(harness) + too_short, notes


def _is_about_state(error: BaseException) -> bool:
    place = place_of_error(error)
    # Without a line of the user's, it is RLlib's own `forward` that has failed.
    innermost = traceback.extract_tb(error.__traceback__)[-1].line or ""
    line = linecache.getline(str(place[0]), place[1]) if place else innermost
    return bool(_LACKS_STATE.search(str(error)) and _USES_STATE.search(line))


def _failure(cls: type, error: BaseException, path: Path) -> Finding:
    code, cause = codes.CANNOT_RUN, one_line(error)
    if _is_about_state(error):
        code, cause = codes.NO_STATE, f"it gets no state, and raises {cause}"
    return Finding(*(place_of_error(error) or (path, 1)), code, f"{cls.__name__}: {cause}")
