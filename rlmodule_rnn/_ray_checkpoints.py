"""The private uses of Ray that reading and resuming its checkpoints need."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ray.rllib.connectors.env_to_module import MeanStdFilter


def saved_connector_factories(config: Mapping[str, Any]) -> tuple[Any, Any]:
    """The env-to-module and module-to-env factories, which a config saves under private names."""
    return config.get("_env_to_module_connector"), config.get("_module_to_env_connector")


def freeze_statistics(connector: Any) -> None:
    """RLlib's filter takes `update_stats` only in its constructor."""
    if isinstance(connector, MeanStdFilter):
        connector._update_stats = False


def advance_schedules(learner: Any, env_steps: int) -> None:
    """A learner moves its schedules only after an update, so the first would use their start."""
    for optimizer, schedule in learner._optimizer_lr_schedules.items():
        if schedule is not None:
            learner._set_optimizer_lr(optimizer, lr=schedule.update(timestep=env_steps))
    if (entropy := getattr(learner, "entropy_coeff_schedulers_per_module", None)) is not None:
        for module_id, _ in learner.module.items():
            entropy[module_id].update(timestep=env_steps)
