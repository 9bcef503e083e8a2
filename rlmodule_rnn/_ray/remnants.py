"""What Ray keeps for its old stack, and what holds once it has removed that."""

from __future__ import annotations

import copy
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig, PolicySpec

__all__ = ["PolicySpec", "is_on_new_stack", "old_setting"]

_WHEN_GONE: dict[str, Any] = {
    "_fake_gpus": False,
    "enable_env_runner_and_connector_v2": True,
    "enable_rl_module_and_learner": True,
    "keep_per_episode_custom_metrics": False,
    "model": {},
    "num_gpus": 0,
    "observation_filter": "NoFilter",
}


def old_setting(config: AlgorithmConfig, name: str) -> Any:
    return getattr(config, name, copy.copy(_WHEN_GONE[name]))


def is_on_new_stack(config: AlgorithmConfig) -> bool:
    switches = "enable_rl_module_and_learner", "enable_env_runner_and_connector_v2"
    return all(old_setting(config, name) for name in switches)
