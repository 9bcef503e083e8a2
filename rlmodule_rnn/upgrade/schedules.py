"""Advances the schedules of `lr` and `entropy_coeff` by the steps that the old stack counted."""

from __future__ import annotations

from typing import Any

from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    NUM_AGENT_STEPS_SAMPLED_LIFETIME,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.upgrade.versions import is_before


def count_schedules_in_agent_steps(algorithm: Any) -> None:
    config, since = algorithm.config, record_of(algorithm.config).counts_agent_steps_since
    if not (since and config.is_multi_agent) or is_before(config, *since):
        return
    update = algorithm.learner_group.update

    def update_at_agent_steps(*, timesteps: Any = None, **kwargs: Any) -> Any:
        key = ENV_RUNNER_RESULTS, NUM_AGENT_STEPS_SAMPLED_LIFETIME
        steps = sum(algorithm.metrics.peek(key, default={}).values())
        timesteps = timesteps and {**timesteps, NUM_ENV_STEPS_SAMPLED_LIFETIME: steps}
        return update(timesteps=timesteps, **kwargs)

    algorithm.learner_group.update = update_at_agent_steps
