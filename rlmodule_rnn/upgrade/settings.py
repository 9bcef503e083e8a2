"""Translates a flat dict of old settings by the table in `old_settings.toml`."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable, Mapping
from importlib.resources import files
from typing import Any

from ray import tune

from rlmodule_rnn._ray import search_choices

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

TABLE = tomllib.loads((files(__package__) / "old_settings.toml").read_text("utf-8"))

#: What an AlgorithmConfig holds in a retired attribute.
_UNSET = -1
#: Dict keys whose attribute has another name.
ATTRIBUTES = {
    "callbacks": "callbacks_class",
    "framework": "framework_str",
    "input": "input_",
    "lambda": "lambda_",
}


def same(one: Any, other: Any) -> bool:
    """Equality that also takes arrays and layers, which are never equal to a default."""
    plain = (bool, int, float, str, list, tuple, dict)
    try:
        return one is other or (isinstance(one, plain) and bool(one == other))
    except (ValueError, RuntimeError):
        return False


def has_search(value: Any) -> bool:
    if search_choices(value) is not None:
        return True
    items = value.values() if isinstance(value, dict) else value
    return isinstance(value, (dict, list, tuple)) and any(map(has_search, items))


def for_each_choice(value: Any, name: str, convert: Callable[[Any], Any]) -> Any:
    """`convert(value)`, or for a search space, the same search over the converted values."""
    choices = search_choices(value)
    if choices is None:
        return convert(value)
    if not choices:
        raise ValueError(
            f"`{name}` is sampled by Tune, so it cannot be translated beforehand. List its values "
            "with `tune.choice` or `tune.grid_search`."
        )
    search = tune.grid_search if isinstance(value, dict) else tune.choice
    return search([convert(choice) for choice in choices])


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
        if value is None or same(value, _UNSET):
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
    if isinstance(settings.get("callbacks"), dict):
        raise ValueError(
            "`callbacks` is a dict of functions, which RLlib no longer takes. Write a subclass of "
            "`RLlibCallback`, or use `config.callbacks(on_episode_end=...)`."
        )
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
        if key not in settings or algorithm not in entry.get("only", [algorithm]):
            continue
        value = settings.pop(key)
        harmless = [None, getattr(defaults, ATTRIBUTES.get(key, key), None), _UNSET]
        if any(same(value, other) for other in (*harmless, *entry.get("harmless", ()))):
            continue
        message = f"The new stack has no `{key}={value!r}`. {entry['advice']} Then remove it."
        if not entry.get("cosmetic"):
            raise ValueError(message)
        warnings.warn(message, stacklevel=4)
