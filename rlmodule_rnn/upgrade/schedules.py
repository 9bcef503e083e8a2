"""Advances the schedules of `lr` and `entropy_coeff` by the steps that the old stack counted."""

from __future__ import annotations

from typing import Any

from ray.rllib.utils.metrics import (
    ENV_RUNNER_RESULTS,
    NUM_AGENT_STEPS_SAMPLED_LIFETIME,
    NUM_ENV_STEPS_SAMPLED_LIFETIME,
)

from rlmodule_rnn.upgrade.table import family_of
from rlmodule_rnn.upgrade.versions import is_before

#: The first Ray in which each algorithm counted the steps of all agents.
_SINCE = {"PPO": (1, 13), "APPO": (2, 0), "IMPALA": (2, 0)}


def count_schedules_in_agent_steps(algorithm: Any) -> None:
    config, since = algorithm.config, _SINCE.get(family_of(algorithm.config))
    if not (since and config.is_multi_agent) or is_before(config, *since):
        return
    update = algorithm.learner_group.update

    def update_at_agent_steps(*, timesteps: Any = None, **kwargs: Any) -> Any:
        key = ENV_RUNNER_RESULTS, NUM_AGENT_STEPS_SAMPLED_LIFETIME
        steps = sum(algorithm.metrics.peek(key, default={}).values())
        timesteps = timesteps and {**timesteps, NUM_ENV_STEPS_SAMPLED_LIFETIME: steps}
        return update(timesteps=timesteps, **kwargs)

    algorithm.learner_group.update = update_at_agent_steps
