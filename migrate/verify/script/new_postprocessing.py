"""Has the ported policy and callbacks post-process the trajectories that the old ones did."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils import force_list

from migrate.sandbox.child.tensors import seed_everything
from migrate.sandbox.differences import compare
from migrate.verify.script.old_postprocessing import blank_episode, call_callbacks, numbers_in
from rlmodule_rnn.policies.base import TorchPolicy
from rlmodule_rnn.policies.learning import postprocess
from rlmodule_rnn.policies.trajectories import trajectory_of
from rlmodule_rnn.upgrade.callbacks import Callbacks

#: An agent of the policy, and each other agent with the id of its own.
Agents = tuple[Hashable, list[tuple[Hashable, str]]]


def postprocessed(
    policy: TorchPolicy,
    config: AlgorithmConfig,
    name: str,
    agents: Agents,
    episodes: list[SingleAgentEpisode],
    old: dict[str, Any] | None,
) -> Iterator[SampleBatch]:
    """`old` is None where the original script had only the stock post-processing."""
    own, others = agents
    policy.config["enable_connectors"] = has_ids = bool(old and old["has_ids"])
    callbacks = Callbacks([cls() for cls in force_list(config.callbacks_class)])
    policies = dict.fromkeys([name, *(other for _, other in others)], policy)
    for number, episode in enumerate(episodes):
        batch, following = trajectory_of(policy, episode)
        if old and old["action_logp"]:  # A replay keeps those of the actions that it drew itself.
            batch["action_logp"] = old["action_logp"][number]
            batch["action_prob"] = np.exp(batch["action_logp"])
        given = {
            agent: (other, policy, SampleBatch(columns))[not has_ids :]
            for (agent, other), columns in zip(
                others, old["others"][number] if old else (), strict=False
            )
        }
        originals = {own: (name, policy, batch)[not has_ids :], **given}
        seed_everything(0)
        batch = postprocess(policy, batch, following, given, blank_episode())
        hook = partial(callbacks.call, "on_postprocess_trajectory")
        call_callbacks(hook, batch, own, name, originals, policies)
        yield batch


def differences_in(batches: list[SampleBatch], old: dict[str, Any]) -> Iterator[str]:
    new = list(map(numbers_in, batches))
    for key in old["columns"][0]:
        if key in new[0]:
            now, then = (
                np.concatenate([one[key] for one in side]) for side in (new, old["columns"])
            )
            if problem := compare(now.astype(float), then.astype(float)).problem:
                yield f"the column {key!r} after post-processing: {problem}"
        elif key in old["added"]:
            yield f"post-processing no longer adds the column {key!r}"
