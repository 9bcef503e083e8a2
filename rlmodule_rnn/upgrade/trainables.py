"""Calls a function that was written for Ray 1's Tune, which passed more than the config."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from ray import tune

from rlmodule_rnn._old_stack.tune import TRAINABLE_ARGUMENTS


def _report(**metrics: Any) -> None:
    tune.report(metrics)


def with_old_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    """Any other function is returned as it is."""
    names = inspect.signature(function).parameters.keys() & TRAINABLE_ARGUMENTS
    if not names:
        return function

    def trial(config: Any, **given: Any) -> Any:
        checkpoint = tune.get_checkpoint() if "checkpoint_dir" in names else None
        old = {"reporter": _report, "checkpoint_dir": checkpoint and checkpoint.to_directory()}
        return function(config, **{name: old[name] for name in names}, **given)

    trial.__name__ = function.__name__  # Tune names its trials by it.
    return trial
