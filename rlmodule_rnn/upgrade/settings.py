"""Translates a flat dict of old settings by the table in `old_settings.toml`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ray.rllib.algorithms import AlgorithmConfig

from rlmodule_rnn._old_stack.decisions import Fate, decide
from rlmodule_rnn._old_stack.table import ATTRIBUTES, RENAMED, SCHEDULES, UNSET, is_among, same
from rlmodule_rnn._ray import search_choices
from rlmodule_rnn.upgrade.callbacks import FunctionCallbacks
from rlmodule_rnn.upgrade.q_learning import translate_off_policy
from rlmodule_rnn.upgrade.search_spaces import for_each_choice

#: In a dump that has each setting under all its names: the values that it started with.
AS_DUMPED = "_values_as_dumped"


def is_dump(settings: Mapping[str, Any]) -> bool:
    """Whether it is a whole config, with every default."""
    return "_rl_module_spec" in settings


def renamed(given: Mapping[str, Any]) -> dict[str, Any]:
    settings = dict(given)
    dumped = settings.pop(AS_DUMPED, None) or {}
    for old, new in RENAMED.items():
        value = settings.pop(old, None)
        if is_among(value, (None, UNSET, dumped.get(new))):
            continue
        # A dump has every new name, whether somebody set it or not.
        is_set = not same(given.get(new), dumped[new]) if new in dumped else not is_dump(given)
        if new in given and is_set and not same(value, given[new]):
            raise ValueError(
                f"The config sets `{old}` to {value!r} and its new name `{new}` to {given[new]!r}. "
                f"Write `{new}` in both places."
            )
        settings[new] = value
    return settings


def translated(
    given: Mapping[str, Any], algorithm: str, defaults: AlgorithmConfig
) -> dict[str, Any]:
    """The same settings under their new names. `model` and `num_gpus` are left to the caller."""
    settings = renamed({**given, **(given.get("multiagent") or {})})
    settings.pop("multiagent", None)
    if settings.get("policies") == {}:
        del settings["policies"]  # Ray 1's way to say that there is one agent.
    for old, new in SCHEDULES.items():
        if (schedule := settings.pop(old, None)) is not None:
            fixed = settings.get(new, getattr(defaults, new, None))
            settings[new] = _scheduled(old, schedule, fixed)
    if same(settings.get("observation_filter"), "ConcurrentMeanStdFilter"):
        settings["observation_filter"] = "MeanStdFilter"  # The same, behind a lock.
    settings = {
        k: v for k, v in settings.items() if k == "model" or _stays(k, v, algorithm, defaults)
    }
    translate_off_policy(settings, algorithm, defaults, is_dump(given))
    if isinstance(functions := settings.get("callbacks"), dict):
        settings["callbacks"] = type("Callbacks", (FunctionCallbacks,), {"functions": functions})
    if isinstance(overrides := settings.get("evaluation_config"), dict):
        settings["evaluation_config"] = translated(overrides, algorithm, defaults)
    return settings


def _scheduled(name: str, schedule: object, fixed: object) -> Any:
    def convert(points: Sequence[Sequence[float]] | None) -> Any:
        if points is None:
            return fixed
        points = [list(point) for point in points]
        (start, _), (_, last) = points[0], points[-1]
        if len(points) == 1:
            return last
        # Outside its points, before them too, an old schedule had its last value.
        return points if same(start, 0) else [[0, last], [max(start - 1, 0), last], *points]

    return for_each_choice(schedule, name, convert)


def _stays(key: str, value: object, algorithm: str, defaults: AlgorithmConfig) -> bool:
    """Raises an error for a setting that learning would miss."""
    worst = decide(key, ..., {algorithm})
    if worst.fate in (Fate.KEEP, Fate.CONFIGURE, Fate.ADAPT):
        return True
    is_converted = worst.fate is Fate.CONVERT
    if is_among(value, (UNSET, getattr(defaults, ATTRIBUTES.get(key, key), None))):
        return is_converted
    for choice in search_choices(value) or [value]:
        decision = decide(key, choice, {algorithm})
        advice = decision.advice[:1].upper() + decision.advice[1:]
        message = f"The new stack has no `{key}={choice!r}`. {advice}"
        if decision.fate is Fate.NEVER_READ:
            warnings.warn(f"Dropping `{key}`, which the old {algorithm} never read.", stacklevel=5)
        elif decision.fate is Fate.REFUSE and decision.matters:
            raise ValueError(message + " Then remove it." * (not is_converted))
        elif decision.fate is Fate.REFUSE:
            warnings.warn(f"{message} Then remove it.", stacklevel=5)
    return is_converted
