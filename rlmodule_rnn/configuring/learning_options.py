"""What `max_seq_len=None` and `normalize_values` ask of the config."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn import _ray
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.options import Options


def wants_whole_episodes(model_config: Mapping[str, Any]) -> bool:
    length = model_config.get("max_seq_len", Options.max_seq_len)
    return None in (_ray.search_choices(length) or [length])


def prepare_learning(config: AlgorithmConfig, model_configs: Sequence[Mapping[str, Any]]) -> None:
    record = record_of(config)
    if record.learns_from == "recordings" and any(x.get("normalize_values") for x in model_configs):
        raise ValueError(
            f"{record.name} does not take `normalize_values`. Remove it, and rescale the rewards "
            "in the recordings."
        )
    if not any(map(wants_whole_episodes, model_configs)):
        return
    if not record.is_on_policy:
        raise ValueError(
            f"{record.name} draws sequences of one length, so `max_seq_len` cannot be None. For "
            "whole episodes, make it the length of the longest."
        )
    if getattr(config, "num_aggregator_actors_per_learner", 0):
        raise ValueError("`max_seq_len=None` needs `num_aggregator_actors_per_learner=0`.")
    config.env_runners(batch_mode="complete_episodes")
