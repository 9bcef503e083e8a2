"""The job that examines one class."""

from __future__ import annotations

import linecache
import re
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any

import gymnasium
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from migrate import codes
from migrate.checkpoint.weights import load_strictly
from migrate.codes import Finding
from migrate.doctor.checks import examine
from migrate.doctor.legacy_subject import LegacySubject
from migrate.doctor.module_subject import ModuleSubject
from migrate.doctor.subject import LENGTHS, Subject, one_line, place_of_error
from migrate.verify import recording, tagged
from migrate.verify.child import is_out_of_memory
from migrate.verify.legacy import old_names
from migrate.verify.legacy.spaces import NoSpaces, choose_spaces
from migrate.verify.loader import Loader, TrainingBlocked
from migrate.verify.made_up import MadeUpEnv
from migrate.verify.passes import seed_everything

_LACKS_STATE = re.compile(r"'NoneType' object|list index out of range|not enough values|'state_in'")
_USES_STATE = re.compile(r"state|seq_lens|hidden|STATE_IN|add_time")


def run(job: dict[str, Any]) -> dict[str, Any]:
    if job["is_legacy"]:
        old_names.install()
    loader = Loader(job["sources"], old_names.supply_moved_names if job["is_legacy"] else None)
    with loader.active(job["search_paths"]):
        try:
            seed_everything(0)
            findings, notes = _examine(loader.load(job["module"], job["qualname"]), job, loader)
        except (Exception, TrainingBlocked) as error:
            return NoSpaces.as_result(error, loader)
    return {"findings": [{**asdict(f), "path": str(f.path)} for f in findings], "notes": notes}


def _examine(cls: type, job: dict[str, Any], loader: Loader) -> tuple[list[Finding], list[str]]:
    settings = job["settings"]
    settings["model_config"] = tagged.untag(settings["model_config"], gymnasium.spaces)

    def subject_in(env: Any, lengths: list[int] = LENGTHS) -> Subject:
        subject = fresh_subject_in(env, lengths)
        if "checkpoint" in settings:
            load_strictly(subject.model, recording.load(settings["checkpoint"])["weights"])
        return subject

    def fresh_subject_in(env: Any, lengths: list[int]) -> Subject:
        seed_everything(0)
        if not issubclass(cls, RLModule):
            return LegacySubject(old_names.as_nn_module(cls), env, settings, lengths)
        model_config = {"max_seq_len": 20, **settings["model_config"]}
        return ModuleSubject(RLModuleSpec(cls, model_config=model_config), env, settings, lengths)

    try:
        chosen = choose_spaces(cls, settings, loader, lambda env: subject_in(env, [2]))
    except NoSpaces as error:
        if error.__cause__ and _is_about_state(error.__cause__):
            return [_failure(cls, error.__cause__, job)], []
        raise
    spaces = chosen.observation_space, chosen.action_space
    # Generic observations are positive, since uncentred ones are what saturates a core.
    made_up = MadeUpEnv(*spaces, tame=chosen.origin == "generic")
    plays = [
        (env, lengths)
        for env in filter(None, (chosen.env, made_up))
        for lengths in (LENGTHS, [12, 12])
    ]
    errors: list[Exception] = []
    for env, lengths in plays:
        try:
            subject = subject_in(env, lengths)
        except Exception as error:
            if is_out_of_memory(error) or isinstance(error, NotImplementedError):
                raise
            errors.append(error)
            continue
        obs, actions = map(recording.describe_space, spaces)
        source = "generic spaces" if chosen.origin == "generic" else f"spaces of {chosen.origin}"
        kind = "real" if env is chosen.env else "made-up"
        notes = [f"{source}: {obs} -> {actions}; {len(subject.steps)} {kind} steps", *chosen.notes]
        notes += [f"The first attempt raised {loader.explain(error)}." for error in errors[:1]]
        return examine(subject), notes
    if "checkpoint" in settings:
        raise errors[0]  # It may be the checkpoint of another class.
    return [_failure(cls, errors[0], job)], []


def _is_about_state(error: BaseException) -> bool:
    place = place_of_error(error)
    # Without a line of the user's, it is RLlib's own `forward` that has failed.
    innermost = traceback.extract_tb(error.__traceback__)[-1].line or ""
    line = linecache.getline(str(place[0]), place[1]) if place else innermost
    return bool(_LACKS_STATE.search(str(error)) and _USES_STATE.search(line))


def _failure(cls: type, error: BaseException, job: dict[str, Any]) -> Finding:
    place = place_of_error(error) or (Path(job["path"]), 1)
    if _is_about_state(error):
        return Finding(
            *place,
            codes.NO_STATE,
            f"{cls.__name__}: it gets no state, and raises {one_line(error)}",
        )
    return Finding(*place, codes.CANNOT_RUN, f"{cls.__name__}: {one_line(error)}")
