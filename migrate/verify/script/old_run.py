"""The second job: records each policy of the original script on the real old stack."""

from __future__ import annotations

import contextlib
import os
import sys
from functools import partial
from typing import Any

import ray
import torch
from ray.rllib.models.catalog import MODEL_DEFAULTS
from ray.rllib.models.modelv2 import ModelV2

from migrate.sandbox.child import old_names, serialization
from migrate.sandbox.child.choosing import ChosenSpaces
from migrate.sandbox.child.envs import gym
from migrate.sandbox.child.errors import CannotCheck
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.launch import run_until_built
from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.played_env import PlayedEnv
from migrate.sandbox.child.sampler import WORKER_SETTINGS
from migrate.sandbox.child.serialization import untag
from migrate.verify.record import Scenario, made_up_scenarios, record_class
from migrate.verify.script import old_config
from migrate.verify.script.describing import agents_around, mapping_of, plain
from migrate.verify.script.old_postprocessing import OwnCode
from migrate.verify.script.old_update import NotComparable, record_update


class BuiltInModel(torch.nn.Module):
    is_built_in = True


def run(job: Job, loader: Loader, new: dict[str, Any], folder: str) -> dict[str, Any]:
    """`new` is what the first job found."""
    if not job.python:
        old_config.take_old_settings()
        for file in job.sources:
            with contextlib.suppress(SyntaxError, ValueError):
                old_names.supply_moved_names(loader.parse(file))
    defined: list[type] = []
    # A class that a function has defined is otherwise gone once the script has failed.
    ModelV2.__init_subclass__ = classmethod(lambda cls, **_: defined.append(cls))
    failure = run_until_built(job, partial(_at_the_algorithm, job, loader, new, folder))
    recorded = {}
    for name, policy in _ports(new).items():
        try:
            cls = _legacy_class(job, loader, policy, defined)
        except Exception as error:
            recorded[name] = {"error": loader.explain(error)}
            continue
        settings = {key: policy["values"][key] for key in WORKER_SETTINGS}
        settings["model_config"] = untag(policy["model_config"], gym.spaces)
        recorded[name] = _record(loader, new, name, folder, cls, settings, None, OwnCode())
    return {"stopped": failure, "policies": recorded}


def _ports(new: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {name: policy for name, policy in new["policies"].items() if not policy["is_scripted"]}


def _legacy_class(job: Job, loader: Loader, policy: dict[str, Any], defined: list[type]) -> type:
    file, module, qualname = policy["class"]
    if policy["is_built_in"]:
        return BuiltInModel
    if not file:
        raise CannotCheck("the project does not define its class")
    for cls in reversed(defined):
        if (cls.__module__, cls.__qualname__) == (module, qualname):
            return cls
    if module == "__main__":
        module = os.path.splitext(os.path.basename(file))[0]
    with loader.active([os.path.dirname(os.path.join(job.copy, file))]):
        return loader.load(module, qualname)


def _at_the_algorithm(
    job: Job,
    loader: Loader,
    new: dict[str, Any],
    folder: str,
    algorithm: object,
    given: object,
    env: object,
    build: object,
) -> dict[str, Any]:
    _check_imports(job)
    values = old_config.resolved(algorithm, given, env, is_its_own_ray=bool(job.python))
    policies, function = old_config.policies_of(values), values.get("policy_mapping_fn")
    to_train = values.get("policies_to_train")
    found: dict[str, Any] = {
        "ray": ray.__version__,
        "algorithms": [cls.__name__ for cls in type(algorithm).__mro__],
        "values": {name: plain(own) for name, own in policies.items()},
        "trained": [x for x in policies if not to_train or callable(to_train) or x in to_train],
        "mapping": mapping_of(function, untag(new["agents"], gym.spaces)),
        "policies": {},
    }
    done: dict[str, str] = {}
    for name, policy in _ports(new).items():
        job.publish(found)
        try:
            if name not in policies:
                raise CannotCheck("the original script has no such policy")
            cls, settings = old_config.model_of(policies[name], "q_heads" in policy["model_config"])
            code = old_config.own_code(algorithm, policies[name], name)
        except Exception as error:
            found["policies"][name] = {"error": loader.explain(error)}
            continue
        own = (algorithm, policies[name]) if job.python else None
        # A league may have many policies that are alike on both sides.
        likeness = str([cls, found["values"][name], settings, policy])
        if (first := done.setdefault(likeness, name)) != name:
            found["policies"][name] = {"like": first}
        else:
            found["policies"][name] = _record(
                loader, new, name, folder, cls or BuiltInModel, settings, own, code
            )
    return found


def _check_imports(job: Job) -> None:
    for module in list(sys.modules.values()):
        file = str(vars(module).get("__file__") if hasattr(module, "__dict__") else "")
        if file.replace(job.project, job.copy, 1) in job.sources and file not in job.sources:
            raise CannotCheck(f"the original script imports the migrated {file}, not its original")


def _record(
    loader: Loader,
    new: dict[str, Any],
    name: str,
    folder: str,
    cls: type,
    settings: dict[str, Any],
    own: Any,
    code: OwnCode,
) -> dict[str, Any]:
    """`own` is the old algorithm and the policy's settings, where its own Ray has resolved them."""
    all_played = serialization.load(os.path.join(folder, "episodes.npz"))["policies"]
    played = all_played[name]
    code.agent, others = agents_around(name, new)
    if not isinstance(code.has_ids, bool):  # The installed Ray no longer has the setting.
        code.has_ids = new["policies"][name]["has_connectors"]
    code.others = [(agent, other, all_played[other]) for agent, other in others]
    policy, number = new["policies"][name], list(new["policies"]).index(name)
    real, mixed = PlayedEnv(played), PlayedEnv(played, then_random=True)
    chosen = ChosenSpaces((real.observation_space, real.action_space), "the run")
    scenarios = made_up_scenarios(chosen, settings)
    if played["episodes"]:
        note = "only the run's own episodes were played"
        scenarios[:0] = [
            Scenario(mixed, mixed.lengths, 0.5),
            Scenario(real, real.lengths, 0.5, note),
            Scenario(real, real.lengths, 0.05, note),
        ]
    files = [os.path.join(folder, f"{kind}-{number}.npz") for kind in ("model", "update")]
    try:
        recording = record_class(cls, settings, chosen, scenarios, loader)
        if recording["real_episodes"]:
            recording["real_steps"] = sum(real.lengths)
        serialization.save(files[0], recording)
    except Exception as error:
        return {"error": loader.explain(error)}
    found = {
        "recording": files[0],
        "class": cls.__name__,
        "model_config": changed(settings["model_config"]),
    }
    if policy["is_trained"]:
        try:
            record_update(
                cls, settings, played, new["algorithm"], policy["values"], own, code, files[1]
            )
            found["update"] = files[1]
        except NotComparable as error:
            found["update_skipped"] = str(error)
        except Exception as error:
            found["update_error"] = f"legacy side: {loader.explain(error)}"
    return found


def changed(model_config: dict[str, Any]) -> Any:
    """Without the old stack's defaults."""
    config, defaults = plain(model_config), plain(MODEL_DEFAULTS)
    return {
        key: value for key, value in config.items() if value != defaults.get(key) and key[0] != "_"
    }
