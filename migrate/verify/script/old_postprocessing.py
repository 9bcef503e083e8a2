"""Has the original script's own policy and callbacks post-process some trajectories."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
from ray.rllib.models.catalog import ModelCatalog
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.spaces.space_utils import flatten_to_single_ndarray

from migrate.sandbox.child.played_env import PlayedEnv
from migrate.sandbox.child.tensors import seed_everything

#: These are numbered or laid out otherwise on each stack.
_NOT_COMPARED = ("agent_index", "eps_id", "infos", "seq_lens", "state_", "unroll_id")


@dataclass
class OwnCode:
    """What the script adds to the stock policy."""

    policy_class: Any = None
    callbacks: Any = None
    #: The settings that RLlib does not know.
    settings: dict[str, Any] = field(default_factory=dict)
    name: str = "default_policy"
    #: Its `enable_connectors`, with which another agent's batch came beside its policy's id.
    has_ids: Any = False
    #: One of the policy's agents.
    agent: Hashable = "agent0"
    #: Each other agent, with the id of its policy and that policy's episodes.
    others: list[tuple[Hashable, str, dict[str, Any]]] = field(default_factory=list)


def blank_episode() -> Any:
    """Both stacks get this in place of a real one."""
    return SimpleNamespace(episode_id=0, user_data={}, custom_metrics={}, hist_data={}, media={})


def numbers_in(batch: Any) -> dict[str, np.ndarray]:
    arrays = {key: np.array(x) for key, x in dict.items(batch) if not key.startswith(_NOT_COMPARED)}
    return {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}


def call_callbacks(
    call: Any, batch: Any, agent: Hashable, name: str, originals: dict[Any, Any], policies: Any
) -> None:
    given = {"worker": None, "episode": blank_episode(), "agent_id": agent, "policy_id": name}
    call(policies=policies, postprocessed_batch=batch, original_batches=originals, **given)


def _batch_of_another(like: dict[str, np.ndarray], played: dict[str, Any], is_alike: bool) -> Any:
    """From the columns of one's own policy, with the other's spaces where those differ."""
    if is_alike:
        return like
    count = len(like["rewards"])
    env = PlayedEnv(played, not played["episodes"], ends=count)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(count)]
    seen = [env.reset()[0], *(env.step(action)[0] for action in actions)]
    obs = np.stack(
        list(map(ModelCatalog.get_preprocessor_for_space(env.observation_space).transform, seen))
    )
    rows = [flatten_to_single_ndarray(x) if isinstance(x, (dict, tuple)) else x for x in actions]
    return {**like, "obs": obs[:-1], "new_obs": obs[1:], "actions": np.array(rows)}


def postprocess(
    policy: Any, batches: list[SampleBatch], own: OwnCode, spaces: Any
) -> tuple[list[SampleBatch], dict[str, Any]]:
    """The new batches, and what the new stack needs in order to do the same."""
    raw, has_ids = list(map(numbers_in, batches)), bool(own.has_ids)
    policy.config["enable_connectors"] = has_ids
    policies = dict.fromkeys([own.name, *(name for _, name, _ in own.others)], policy)
    found: dict[str, Any] = {"has_ids": has_ids, "others": [], "columns": []}
    for number, batch in enumerate(batches):
        others = [
            _batch_of_another(raw[(number + i) % len(raw)], played, played["spaces"] == spaces)
            for i, (_, _, played) in enumerate(own.others, start=1)
        ]
        given = {
            agent: (name, policy, SampleBatch({k: x.copy() for k, x in columns.items()}))[
                not has_ids :
            ]
            for (agent, name, _), columns in zip(own.others, others)
        }
        originals = {own.agent: (own.name, policy, batch)[not has_ids :], **given}
        seed_everything(0)
        batches[number] = batch = policy.postprocess_trajectory(batch, given, blank_episode())
        if own.callbacks:
            hook = own.callbacks.on_postprocess_trajectory
            call_callbacks(hook, batch, own.agent, own.name, originals, policies)
        found["others"].append(others)
        found["columns"].append(numbers_in(batch))
    found["action_logp"] = [columns["action_logp"] for columns in raw if "action_logp" in columns]
    found["added"] = sorted(found["columns"][0].keys() - raw[0].keys())
    return batches, found
