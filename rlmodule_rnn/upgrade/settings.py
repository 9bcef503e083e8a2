"""Translates a flat dict of old settings by the table in `old_settings.toml`."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

from rlmodule_rnn.upgrade.callbacks import FunctionCallbacks
from rlmodule_rnn.upgrade.q_learning import translate_off_policy
from rlmodule_rnn.upgrade.table import ATTRIBUTES, TABLE, UNSET, for_each_choice, same


def translated(given: Mapping[str, Any], algorithm: str, defaults: Any) -> dict[str, Any]:
    """The same settings under their new names. `model` and `num_gpus` are left to the caller."""
    settings = dict(given)
    settings |= settings.pop("multiagent", None) or {}
    if settings.get("policies") == {}:
        del settings["policies"]  # Ray 1's way to say that there is one agent.
    # A dump of a whole config has every new name, and an old one only if somebody set it.
    is_dump = "_rl_module_spec" in settings
    for old, new in TABLE["renamed"].items():
        value = settings.pop(old, None)
        if value is None or same(value, UNSET):
            continue
        if new in given and not is_dump and not same(value, given[new]):
            raise ValueError(
                f"The config sets `{old}` to {value!r} and its new name `{new}` to {given[new]!r}. "
                f"Write `{new}` in both places."
            )
        settings[new] = value
    for key in TABLE["obsolete"]:
        settings.pop(key, None)
    for old, new in TABLE["schedules"].items():
        if (schedule := settings.pop(old, None)) is not None:
            fixed = settings.get(new, getattr(defaults, new, None))
            settings[new] = _scheduled(old, schedule, fixed)
    if same(settings.get("observation_filter"), "ConcurrentMeanStdFilter"):
        settings["observation_filter"] = "MeanStdFilter"  # The same, behind a lock.
    _drop_unsupported(settings, algorithm, defaults)
    translate_off_policy(settings, algorithm, defaults)
    if isinstance(functions := settings.get("callbacks"), dict):
        settings["callbacks"] = type("Callbacks", (FunctionCallbacks,), {"functions": functions})
    if isinstance(overrides := settings.get("evaluation_config"), dict):
        settings["evaluation_config"] = translated(overrides, algorithm, defaults)
    return settings


def _scheduled(name: str, schedule: Any, fixed: Any) -> Any:
    def convert(points: Any) -> Any:
        if points is None:
            return fixed
        points = [list(point) for point in points]
        (start, _), (_, last) = points[0], points[-1]
        if len(points) == 1:
            return last
        # Outside its points, before them too, an old schedule had its last value.
        return points if same(start, 0) else [[0, last], [max(start - 1, 0), last], *points]

    return for_each_choice(schedule, name, convert)


def _drop_unsupported(settings: dict[str, Any], algorithm: str, defaults: Any) -> None:
    for key, entry in TABLE["unsupported"].items():
        applies = algorithm in entry.get("only", [algorithm])
        if key not in settings or not applies or algorithm in entry.get("translated", ()):
            continue
        if entry.get("adapted"):
            continue
        value = settings.pop(key)
        harmless = [None, getattr(defaults, ATTRIBUTES.get(key, key), None), UNSET]
        if any(same(value, other) for other in (*harmless, *entry.get("harmless", ()))):
            continue
        if algorithm in entry.get("ignored_by", ()):
            warnings.warn(f"Dropping `{key}`, which the old {algorithm} never read.", stacklevel=4)
            continue
        message = f"The new stack has no `{key}={value!r}`. {entry['advice']} Then remove it."
        if not entry.get("cosmetic"):
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)
