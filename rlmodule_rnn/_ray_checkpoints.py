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
