"""The Ray that a config was written for, and the defaults and meanings that it had there."""

from __future__ import annotations

from typing import Any

from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn import _ray
from rlmodule_rnn._old_stack.table import UNSET, WRITTEN_FOR, old_defaults, precedes, same
from rlmodule_rnn.algorithms import record_of

#: The attribute of a config that has been given the old defaults: the version that they are of.
DEFAULTS_OF = "has_defaults_of_ray"


def is_before(config: object, major: int, minor: int) -> bool | None:
    return precedes(getattr(config, WRITTEN_FOR, ""), major, minor)


def setting(config: AlgorithmConfig, key: str) -> Any:
    """None for one that the config lacks or holds as retired."""
    value = vars(config).get(key)
    return None if same(value, UNSET) else value


def apply_old_defaults(config: AlgorithmConfig, version: str, is_fresh: bool) -> dict[str, Any]:
    """Returns what it has changed.

    Unless the config `is_fresh`, a value that was set to the new default cannot be told from one
    that was not set.
    """
    attributes = vars(config)
    if DEFAULTS_OF in attributes or WRITTEN_FOR in attributes:
        return {}
    old, new = old_defaults(record_of(config).name, version), vars(_ray.stock_config(config))
    if is_fresh:  # Old scripts often turned it on, so it is never guessed.
        old["restart_failed_env_runners"] = False
    changed = {k: v for k, v in old.items() if same(attributes.get(k, UNSET), new.get(k, UNSET))}
    attributes.update(changed, **{DEFAULTS_OF: version})
    return changed


def keep_old_meanings(config: AlgorithmConfig) -> None:
    """What the old stack worked out from other settings."""
    record = record_of(config)
    if record.has_q_critics:
        if not (_ray.module_specs(config) or _ray.explicit_model_config(config)):
            config.rl_module(model_config={"fcnet_activation": "relu"})
    if not is_before(config, 2, 2) or not isinstance(config.rollout_fragment_length, int):
        return
    if (record.has_q_heads or record.has_q_critics) and isinstance(config.n_step, int):
        config.rollout_fragment_length = max(config.rollout_fragment_length, config.n_step)
    if record.trains_in_batches:
        sizes = config.train_batch_size, config.num_env_runners, config.num_envs_per_env_runner
        if all(isinstance(size, int) for size in sizes):
            if not sizes[0] % (max(sizes[1], 1) * sizes[2] * config.rollout_fragment_length):
                return
        config.rollout_fragment_length = "auto"  # Fragments were stretched to fill the batch.
