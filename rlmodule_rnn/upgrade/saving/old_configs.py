"""The settings that an old checkpoint holds, for `from_checkpoint`."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig

from rlmodule_rnn._old_stack.table import (
    ATTRIBUTES,
    RENAMED,
    SCHEDULES,
    UNSET,
    UNSUPPORTED,
    same,
)
from rlmodule_rnn.agent.saved import is_missing
from rlmodule_rnn.checkpoints.errors import CheckpointError
from rlmodule_rnn.upgrade.saving.old_pickles import load_old_pickle

_KEYS = {attribute: key for key, attribute in ATTRIBUTES.items()}
_OLD_KEYS = {*RENAMED, *SCHEDULES, *UNSUPPORTED, "multiagent"}
#: They held RLlib's own classes and defaults, which are others now.
_LEFT_OUT = {"algo_class", "class", "sample_collector", "rl_module_spec", "env_runner_cls"}


def ray_version(folder: Path) -> str:
    file = folder / "rllib_checkpoint.json"
    return json.loads(file.read_bytes()).get("ray_version", "") if file.is_file() else ""


def load_state(folder: Path, stem: str) -> dict[str, Any]:
    file = folder / f"{stem}.pkl"
    if not file.is_file():
        raise CheckpointError(
            f"{folder} has no {file.name}, as checkpoints from before Ray 2.1 do not. Build the "
            "algorithm from your config, and call `restore` with this path."
        )
    return load_old_pickle(file, ray_version(folder))


def settings_in(config: Any, defaults: AlgorithmConfig) -> dict[str, Any]:
    """As a dict for `upgrade_config`, without what only that Ray's own code read."""
    settings: dict[Any, Any] = {}
    for key, value in (config if isinstance(config, dict) else vars(config)).items():
        is_known = key in _OLD_KEYS or key in vars(defaults) or key in ATTRIBUTES
        is_private = key.startswith("_") and not key.startswith("_disable_")
        if is_missing(value) and not value.name.startswith("ray."):
            raise CheckpointError(
                f"The checkpoint's `{key}` is `{value.name}`, which cannot be imported. Run from "
                "the folder that training ran from, or add it to PYTHONPATH."
            )
        if is_known and not (is_private or key in _LEFT_OUT or is_missing(value)):
            if not same(value, UNSET):
                settings[_KEYS.get(key, key)] = value
    return settings
