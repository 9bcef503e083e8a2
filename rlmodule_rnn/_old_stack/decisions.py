"""`decide`: what becomes of one setting.

The rewriters and checks of scripts and of config files ask it, and so does `upgrade_config`.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Set
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from rlmodule_rnn._old_stack.table import (
    NEED_CONFIGURE,
    OLD_KEYS,
    RENAMED,
    SETTINGS,
    SWITCHES,
    TABLE,
    UNSET,
    Setting,
    is_among,
    same,
)
from rlmodule_rnn.algorithms import ANY, TRAIN_PORTS, record_named


class Fate(Enum):
    KEEP = auto()
    #: Under `new_name`, the same value means the same.
    RENAME = auto()
    #: It asks for nothing that the new stack does not do anyway.
    DROP = auto()
    #: The old algorithm did not act on it either.
    NEVER_READ = auto()
    #: It has its effect only through `configure`.
    CONFIGURE = auto()
    #: It has its effect only through `upgrade_config`.
    CONVERT = auto()
    #: It has its effect only in an algorithm of `rlmodule_rnn.upgrade`.
    ADAPT = auto()
    REFUSE = auto()


@dataclass(frozen=True)
class Decision:
    fate: Fate
    new_name: str = ""
    #: What to do by hand in its place.
    advice: str = ""
    #: False if learning is the same where the setting is lost.
    matters: bool = True


_GPUS = "num_gpus_per_learner"
_UPGRADE = "pass the config through `upgrade_config`"
_OLD_BUFFER_KEYS = {
    *TABLE["old_buffer_keys"],
    "prioritized_replay_alpha",
    "prioritized_replay_beta",
}


def decide(key: str, value: object, algorithms: Set[str], beside: Collection[str] = ()) -> Decision:
    """`value`, or any part of it, is `...` where it is not known. `beside` are the other keys."""
    row = SETTINGS.get(key) or Setting()
    taken = {RENAMED.get(other, other) for other in beside if other != key}
    is_set = not is_among(value, (None, 0, {}, []))
    if new := row.now:
        fate = Fate.CONVERT if new in taken else Fate.RENAME
        return Decision(fate, new, f"it is now `{new}`", is_set)
    if row.obsolete or (row.schedule_of and value is None):
        return Decision(Fate.DROP, matters=False)
    if key in SWITCHES:
        return Decision(Fate.KEEP) if value is True else Decision(Fate.DROP, advice=_UPGRADE)
    if new := row.schedule_of:
        fate = Fate.RENAME if _starts_at_zero(value) else Fate.CONVERT
        return Decision(fate, new, f"it is now `{new}`")
    if key == "num_gpus" and _is_one_learners(value, algorithms):
        if taken.isdisjoint({_GPUS, "_fake_gpus"}):
            return Decision(Fate.RENAME, _GPUS, row.by_hand, is_set)
    if key == "model" and is_set and algorithms.isdisjoint({ANY, *TRAIN_PORTS}):
        return Decision(Fate.REFUSE, advice=row.by_hand)
    if row.by_hand:
        return Decision(Fate.CONVERT, advice=row.by_hand, matters=is_set)
    if key in NEED_CONFIGURE and not is_among(value, NEED_CONFIGURE[key]):
        return Decision(Fate.CONFIGURE, advice=_UPGRADE)
    return _without_equivalent(key, value, algorithms) if row.advice else Decision(Fate.KEEP)


def _starts_at_zero(schedule: object) -> bool:
    """Only then does the new stack read it as the old one did."""
    points = schedule if isinstance(schedule, (list, tuple)) else ()
    first = points[0] if len(points) > 1 else None
    return isinstance(first, (list, tuple)) and bool(first) and same(first[0], 0)


def _is_one_learners(gpus: object, algorithms: Set[str]) -> bool:
    # Without its 0, `upgrade_config` would give IMPALA its old default of 1.
    needs_zero = any(name == ANY or record_named(name).old_gpus for name in algorithms)
    return isinstance(gpus, (int, float)) and gpus <= 1 and (bool(gpus) or not needs_zero)


def _without_equivalent(key: str, value: object, algorithms: Set[str]) -> Decision:
    row = SETTINGS[key]
    advice, converting = row.advice, set(row.translated)
    is_harmless = is_among(value, (None, *row.harmless))
    idle = Decision(Fate.DROP if key in OLD_KEYS else Fate.KEEP, matters=False)
    if converting & algorithms or (converting and ANY in algorithms):
        if is_harmless and converting.isdisjoint(algorithms):
            return idle if algorithms == {ANY} else Decision(Fate.CONVERT, matters=False)
        if excess := _beyond(row.limits, value):
            return Decision(Fate.REFUSE, advice=f"there is no `{excess}`. {advice}")
        is_old = not is_harmless and (key != "replay_buffer_config" or _is_old_buffer(value))
        return Decision(Fate.CONVERT, advice=_UPGRADE, matters=is_old)
    families = {record_named(name).rebuilt_on or name for name in algorithms}
    if families.isdisjoint(row.only or families):
        return Decision(Fate.KEEP)
    if is_harmless:
        return idle
    if algorithms <= set(row.ignored_by):
        return Decision(Fate.NEVER_READ, advice=f"{min(algorithms)} never read it", matters=False)
    fate = Fate.ADAPT if row.adapted else Fate.REFUSE
    return Decision(fate, advice=advice, matters=not row.cosmetic)


def kind_name(value: object) -> Any:
    """A type may be a class, its name or its import path."""
    value = getattr(value, "__name__", value)
    return value.rpartition(".")[2] if isinstance(value, str) else value


def is_episode_buffer(kind: object) -> bool:
    return any("Episode" in str(kind_name(one)) for one in getattr(kind, "__mro__", [kind]))


def _beyond(limits: Mapping[str, Any], given: object) -> str | None:
    """The first entry of a dict that has none of its allowed values."""
    if not isinstance(given, dict):
        return None
    for name, allowed in limits.items():
        if is_among(found := given.get(name), (None, UNSET, ...)):
            continue
        if isinstance(allowed, dict) and isinstance(found, dict):
            if excess := _beyond(allowed, found):
                return excess
        elif not (is_among(kind_name(found), allowed) or is_episode_buffer(found)):
            return f"{name}={found!r}"
    return None


def _is_old_buffer(buffer: object) -> bool:
    given = buffer if isinstance(buffer, dict) else {}
    kind = given.get("type", ...)
    has_old_kind = kind is not ... and not is_episode_buffer(kind)
    return has_old_kind or not _OLD_BUFFER_KEYS.isdisjoint(given)
