"""The job that builds each module and writes it. It runs the user's class, in a child process."""

from __future__ import annotations

import textwrap
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import tree
from gymnasium import Env, Space
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from migrate.sandbox.acting import greedy_or_sampled
from migrate.sandbox.checkpoints import read_checkpoint
from migrate.sandbox.child.envs import RecordingEnv, is_multi_agent, make_env, spaces_of_env
from migrate.sandbox.child.errors import (
    CannotCheck,
    TrainingBlocked,
    first_success,
    is_out_of_memory,
    listed,
)
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.random_env import RandomEnv
from migrate.sandbox.child.registrations import register_named
from migrate.sandbox.child.serialization import untag
from migrate.sandbox.child.spaces import decode_spaces, describe_space, encode_space, leaves
from migrate.sandbox.child.weights import load_strictly
from rlmodule_rnn import Agent
from rlmodule_rnn._old_stack.sac import networks_in
from rlmodule_rnn._old_stack.switches import RAW_OBSERVATIONS, is_in_force
from rlmodule_rnn.checkpoints.policies import OldPolicy
from rlmodule_rnn.ported import BuiltInModel
from rlmodule_rnn.ported.catalog import class_named
from rlmodule_rnn.ported.distributions import distribution_named
from rlmodule_rnn.ported.filter import filtered_space
from rlmodule_rnn.ported.preprocessing import warn_about_key_order

_WIDEST_SPACE = 80


def run(
    job: Job, loader: Loader, old: str, new: str, modules: dict[str, str | None], **reading: Any
) -> dict[str, Any]:
    """`reading` is for `read_checkpoint`."""
    results, env = [], job.settings["env"]
    make = partial(make_env, env, job.settings["env_config"], loader)
    for name, policy in read_checkpoint(Path(old), **reading).policies.items():
        try:
            cls = _class_named(modules[name], loader)
            register_named(policy.model_config, loader)
            spaces = policy.spaces or _spaces_of(make())
            results.append({"policy": name, **convert(policy, cls, spaces, Path(new, name))})
            _act_once(Path(new, name), spaces, make if env else None, loader)
        except (Exception, TrainingBlocked) as error:
            cause = loader.explain(error)
            if is_out_of_memory(error):
                cause = "its spaces and config describe a model far larger than its weights"
            return {"error": f"Policy {name!r}: {cause}"}
    for result in results if loader.scripts else ():
        result["problems"].append(
            f"Importing {Path(loader.scripts[0]).name} starts training, and loading the checkpoint "
            'imports it. Put its training under `if __name__ == "__main__":`.'
        )
    return {"policies": results}


def _class_named(reference: str | None, loader: Loader) -> type:
    if reference is None:
        return BuiltInModel
    try:
        cls = loader.load(*reference.split(":"))
    except ModuleNotFoundError as error:
        raise CannotCheck(
            f"--module {reference} cannot be imported ({error}). Run the command from the folder "
            "that your code is imported from, or set PYTHONPATH"
        ) from None
    if loader.failures:
        raise CannotCheck(f"importing {reference} fails: {loader.failures[0].error}")
    if not (isinstance(cls, type) and issubclass(cls, RLModule)):
        raise CannotCheck(f"{reference} is not an RLModule. Port it first, with `migrate PATH`")
    return cls


def _spaces_of(env: Env) -> tuple[Space, Space]:
    """Gymnasium's, also where the env has gym's."""
    spaces = spaces_of_env(env)
    return decode_spaces(map(encode_space, spaces), gymnasium.spaces)


def _act_once(
    folder: Path, spaces: tuple[Space, Space], make: Callable[[], Env] | None, loader: Loader
) -> None:
    """With what was written, as its user will. Fitting weights do not show that the class runs."""

    def envs() -> Iterator[Env]:
        yield from (RandomEnv(*spaces, tame) for tame in (True, False))
        if make and not is_multi_agent(real := make()):
            yield real

    def act(env: Env) -> None:
        obs, _ = RecordingEnv(env, [1]).reset()
        with warnings.catch_warnings():
            warnings.filterwarnings("error", ".* gave NaN")
            try:
                action = greedy_or_sampled(Agent.from_checkpoint(folder), obs)
            except UserWarning:
                action = np.nan
        if any(np.isnan(part).any() for part in tree.flatten(action)):
            raise CannotCheck("its outputs are NaN")

    try:
        first_success(act, envs())
    except Exception as error:
        if is_out_of_memory(error):
            raise
        advice = "" if make else ". If it needs real observations, give --env"
        raise CannotCheck(
            "the weights fit, but the module fails at its first step: "
            f"{loader.explain(error)}{advice}"
        ) from None


def convert(
    policy: OldPolicy, cls: type, spaces: tuple[Space, Space], folder: Path
) -> dict[str, Any]:
    """Write one policy, and say what was carried over."""
    obs_space, action_space = spaces
    statistics = policy.rest.statistics
    if statistics:
        obs_space = filtered_space(obs_space)
        if statistics.mean.shape != obs_space.shape:
            raise CannotCheck(
                f"its filter's statistics have the shape {statistics.mean.shape}, but its flat "
                f"observations have {obs_space.shape}"
            )
    model_config = untag(policy.model_config, gymnasium.spaces)
    custom = model_config.get("custom_action_dist")
    model_config |= {"custom_action_dist": ported} if (ported := distribution_named(custom)) else {}
    for key, own in networks_in(model_config).items():
        if own.get("custom_model"):  # The class itself, so that loading needs no registration.
            model_config[key] = own | {"custom_model": class_named(own["custom_model"])}
    module = RLModuleSpec(cls, obs_space, action_space, model_config=model_config).build()
    load_strictly(module, policy.weights)
    rest, problems = policy.rest_for(module), list(policy.problems)
    if policy.optimizer and not rest.optimizer:
        problems.append(
            "The optimizer did not cover the model's parameters in their order, so training will "
            "resume with a fresh one. Expect a dip, or lower `lr` at first."
        )
    if custom and not ported:
        problems.append(
            f"The custom action distribution {custom!r} is not carried over, since no ported file "
            "in this folder registers it. Check that the default one will do."
        )
    if not is_in_force(RAW_OBSERVATIONS, model_config):
        problems += _doubts_about_key_order(spaces[0])
    if drawn := getattr(getattr(module, "_unregistered", None), "drawn", None):
        problems.append(
            f"The old stack did not save what the class draws at random outside `state_dict` "
            f"({listed(drawn, most=4)}). It was drawn anew, so the policy will not act as it did "
            "in training. If the run was seeded, draw it from that seed in the constructor."
        )
    module.save_to_path(folder)
    rest.write(folder)
    return {
        "module": type(module).__name__,
        "observation_space": describe_space(spaces[0]),
        "action_space": describe_space(action_space),
        "spaces_in_short": " -> ".join(map(_in_short, spaces)),
        "weights": len(policy.weights),
        "filter_count": statistics.count if statistics else None,
        "optimizer": bool(rest.optimizer),
        "iteration": rest.iteration,
        "problems": problems,
        "notes": policy.notes,
    }


def _in_short(space: Space) -> str:
    text = describe_space(space)
    if len(text) <= _WIDEST_SPACE:
        return text
    parts = len(leaves(space))
    start = textwrap.shorten(text, _WIDEST_SPACE - 20, placeholder="") or text.partition("(")[0]
    return f"{start} ... {f'{parts} parts' if parts > 1 else f'shape {space.shape}'})"


def _doubts_about_key_order(space: Space) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_about_key_order(space)
    return [
        f"{warning.message} In that case, swap them as before in an ObservationWrapper: "
        "`dict(zip(space.spaces, (obs[key] for key in sorted(obs))))`."
        for warning in caught
    ]
