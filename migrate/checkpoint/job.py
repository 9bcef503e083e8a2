"""The job that builds each module and writes it. It runs the user's class, in a child process."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import gymnasium
from gymnasium import Space
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from migrate.sandbox.checkpoints import read_checkpoint
from migrate.sandbox.child.envs import make_env, spaces_of_env
from migrate.sandbox.child.errors import CannotCheck, TrainingBlocked, is_out_of_memory
from migrate.sandbox.child.job import Job
from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.serialization import untag
from migrate.sandbox.child.spaces import decode_spaces, describe_space, encode_space
from migrate.sandbox.child.weights import load_strictly
from rlmodule_rnn._old_stack.switches import RAW_OBSERVATIONS, is_in_force
from rlmodule_rnn.checkpoints.policies import OldPolicy
from rlmodule_rnn.ported import BuiltInModel
from rlmodule_rnn.ported.filter import filtered_space
from rlmodule_rnn.ported.preprocessing import warn_about_key_order


def run(
    job: Job, loader: Loader, old: str, new: str, modules: dict[str, str | None], **reading: Any
) -> dict[str, Any]:
    """`reading` is for `read_checkpoint`."""
    results = []
    for name, policy in read_checkpoint(Path(old), **reading).policies.items():
        try:
            cls = _class_named(modules[name], loader)
            spaces = policy.spaces or _spaces_of(**job.settings)
            results.append({"policy": name, **convert(policy, cls, spaces, Path(new, name))})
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


def _spaces_of(env: str, env_config: dict[str, Any]) -> tuple[Space, Space]:
    """Gymnasium's, also where the env has gym's."""
    spaces = spaces_of_env(make_env(env, env_config))
    return decode_spaces(map(encode_space, spaces), gymnasium.spaces)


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
    module = RLModuleSpec(cls, obs_space, action_space, model_config=model_config).build()
    load_strictly(module, policy.weights)
    rest, problems = policy.rest_for(module), list(policy.problems)
    if policy.optimizer and not rest.optimizer:
        problems.append(
            "The optimizer did not cover the model's parameters in their order, so training will "
            "resume with a fresh one. Expect a dip, or lower `lr` at first."
        )
    if custom := model_config.get("custom_action_dist"):
        problems.append(
            f"The custom action distribution {custom!r} is not carried over. Check that the class "
            "sets a port of it as `action_dist_cls`, or that the default one will do."
        )
    if not is_in_force(RAW_OBSERVATIONS, model_config):
        problems += _doubts_about_key_order(spaces[0])
    module.save_to_path(folder)
    rest.write(folder)
    return {
        "module": cls.__name__,
        "observation_space": describe_space(spaces[0]),
        "action_space": describe_space(action_space),
        "weights": len(policy.weights),
        "filter_count": statistics.count if statistics else None,
        "optimizer": bool(rest.optimizer),
        "iteration": rest.iteration,
        "problems": problems,
        "notes": policy.notes,
    }


def _doubts_about_key_order(space: Space) -> list[str]:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        warn_about_key_order(space)
    return [
        f"{warning.message} In that case, swap them as before in an ObservationWrapper: "
        "`dict(zip(space.spaces, (obs[key] for key in sorted(obs))))`."
        for warning in caught
    ]
