"""The functions with which old post-processing computes advantages."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.numpy import convert_to_numpy

if TYPE_CHECKING:
    from rlmodule_rnn.policies.base import TorchPolicy

#: For each step, the value of the next.
NEXT_VALUES = "values_bootstrapped"


def discount_cumsum(x: np.ndarray, gamma: float) -> np.ndarray:
    """At each step, the discounted sum from there on."""
    sums = np.array(x, float)
    for t in range(len(sums) - 2, -1, -1):
        sums[t] += gamma * sums[t + 1]
    return sums


def compute_advantages(
    rollout: SampleBatch,
    last_r: Any,
    gamma: float = 0.9,
    lambda_: float = 1.0,
    use_gae: bool = True,
    use_critic: bool = True,
    rewards: np.ndarray | None = None,
    vf_preds: np.ndarray | None = None,
) -> SampleBatch:
    """Adds `advantages` and `value_targets`. `last_r` is the value after the last step."""
    rewards = np.asarray(rollout[Columns.REWARDS] if rewards is None else rewards)
    if use_critic:
        values = np.asarray(rollout[Columns.VF_PREDS] if vf_preds is None else vf_preds)
    else:
        values = np.zeros_like(rewards)
    following = np.concatenate([values[1:], np.reshape(convert_to_numpy(last_r), values[:1].shape)])
    # With a lambda of 1, the values between cancel, which leaves the plain return.
    decay = gamma * lambda_ if use_gae and use_critic else gamma
    advantages = discount_cumsum(rewards + gamma * following - values, decay)
    rollout[Columns.ADVANTAGES] = advantages.astype(np.float32)
    rollout[Columns.VALUE_TARGETS] = ((advantages + values) * use_critic).astype(np.float32)
    return rollout


def compute_bootstrap_value(sample_batch: SampleBatch, policy: TorchPolicy) -> SampleBatch:
    """Adds the policy's values of the steps that follow those of the batch."""
    has_ended = sample_batch[Columns.TERMINATEDS][-1]
    last_obs = sample_batch.get_single_step_input_dict
    last = 0.0 if has_ended else policy._value(**last_obs(policy.view_requirements, "last"))
    following = np.append(sample_batch[Columns.VF_PREDS][1:], last)
    sample_batch[NEXT_VALUES] = following.astype(np.float32)
    return sample_batch


def compute_gae_for_sample_batch(
    policy: TorchPolicy,
    sample_batch: SampleBatch,
    other_agent_batches: Mapping[Any, Any] | None = None,
    episode: object = None,
) -> SampleBatch:
    """Adds `advantages` and `value_targets`, by the policy's own values and settings."""
    last, config = compute_bootstrap_value(sample_batch, policy)[NEXT_VALUES][-1], policy.config
    switches = config.get("use_gae", True), config.get("use_critic", True)
    return compute_advantages(sample_batch, last, config["gamma"], config["lambda"], *switches)
