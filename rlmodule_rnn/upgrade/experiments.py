"""Tune's experiments: the dict that `rllib train -f` read, and the arguments of `tune.run`."""

from __future__ import annotations

import inspect
import os
from collections.abc import Mapping
from typing import Any

from ray import tune
from ray.rllib.algorithms import Algorithm

from rlmodule_rnn._old_stack import results
from rlmodule_rnn.upgrade.algorithms import upgrade_algorithm
from rlmodule_rnn.upgrade.config import trainable_named, upgrade_config

_CHECKPOINT_OPTIONS = {
    "checkpoint_at_end": "checkpoint_at_end",
    "checkpoint_freq": "checkpoint_frequency",
    "checkpoint_score_attr": "checkpoint_score_attribute",
    "keep_checkpoints_num": "num_to_keep",
}


def upgrade_experiments(
    experiments: Mapping[str, Mapping[str, Any]], *, written_for: str = ""
) -> dict[str, dict[str, Any]]:
    """For `tune.run_experiments`: upgrades each config, stop condition and checkpoint option."""
    if not isinstance(experiments, Mapping) or not all(
        isinstance(one, Mapping) and "run" in one for one in experiments.values()
    ):
        raise TypeError(
            "`upgrade_experiments` takes {name: {'run': ..., 'config': ...}}. For a single config "
            "or a `tune.Experiment`, use `upgrade_config`."
        )
    return {name: _upgraded(dict(one), written_for) for name, one in experiments.items()}


def upgrade_run(run_or_experiment: object, *, written_for: str = "", **options: Any) -> Any:
    """`tune.run`, for a call whose algorithm or options are known only at run time."""
    trainable = upgrade_algorithm(run_or_experiment)
    if isinstance(trainable, type) and issubclass(trainable, Algorithm):
        config = options.get("config") or {}
        options["config"] = trainable.upgraded(config, written_for).to_dict()  # type: ignore[attr-defined]
    _move_folder(options)
    taken = inspect.signature(tune.run).parameters
    return tune.run(trainable, **{k: value for k, value in options.items() if value or k in taken})


def _move_folder(options: dict[str, Any]) -> None:
    if folder := options.pop("local_dir", None):
        options["storage_path"] = os.path.abspath(os.path.expanduser(folder))


def _upgraded(experiment: dict[str, Any], written_for: str) -> dict[str, Any]:
    run = experiment["run"]
    cls = trainable_named(run)
    is_rllib = isinstance(cls, type) and issubclass(cls, Algorithm)
    if is_rllib:
        experiment["run"] = upgrade_algorithm(cls)
        env = {"env": experiment.pop("env")} if "env" in experiment else {}
        experiment["config"] = upgrade_config(
            {**experiment.get("config", {}), **env}, cls, written_for=written_for
        ).to_dict()
    rename = _result_key if is_rllib else str
    if isinstance(stop := experiment.get("stop"), Mapping):
        experiment["stop"] = {rename(key): limit for key, limit in stop.items()}

    given = {new: experiment.pop(old, None) for old, new in _CHECKPOINT_OPTIONS.items()}
    if options := {key: value for key, value in given.items() if value}:
        if score := options.get("checkpoint_score_attribute"):
            options["checkpoint_score_attribute"] = rename(score.removeprefix("min-"))
            options["checkpoint_score_order"] = "min" if score.startswith("min-") else "max"
        experiment["checkpoint_config"] = {**experiment.get("checkpoint_config", {}), **options}
    _move_folder(experiment)
    if not experiment.get("upload_dir"):
        experiment.pop("upload_dir", None)
    return experiment


def _result_key(old: str) -> str:
    if results.keeps_its_name_under_adapter(old):
        return old
    if results.is_gone_result(old):
        raise ValueError(
            f"The new stack does not report {old!r}, so a condition on it would never be met. "
            "Choose a key that `algo.train()` returns."
        )
    return results.new_result_key(old)
