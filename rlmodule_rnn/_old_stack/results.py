"""What became of each key of a training result."""

from __future__ import annotations

import re
from functools import cache

from rlmodule_rnn._old_stack.table import TABLE

#: The old `learner_stats`, with their new names.
LEARNER_STATS: dict[str, str] = TABLE["learner_stats"]
_STATISTIC = re.compile(r"(info/learner/[^/]+/(?:learner_stats/)?)(\w+)$")


@cache
def new_result_key(old: str) -> str:
    key = old.removeprefix("evaluation/")
    prefix = old.removesuffix(key)
    if match := _STATISTIC.match(key):
        key = match[1] + LEARNER_STATS.get(match[2], match[2])
    for pattern, replacement in TABLE["results"]:
        key = re.sub(pattern, replacement, key)
    return prefix + key


def _is_lost_statistic(key: str) -> bool:
    match = _STATISTIC.match(key)
    return match is not None and match[2] not in (*LEARNER_STATS, "learner_stats")


def is_gone_result(key: str) -> bool:
    new = new_result_key(key).removeprefix("evaluation/")
    return _is_lost_statistic(key) or re.match(TABLE["results_gone"], new) is not None


def keeps_its_name_under_adapter(key: str) -> bool:
    own = key.removeprefix("evaluation/")
    return re.match(TABLE["results_adapted"], own) is not None and not _is_lost_statistic(key)


def is_reported_by_adapter(key: str) -> bool:
    return not is_gone_result(key) or keeps_its_name_under_adapter(key)


def is_old_result(key: str) -> bool:
    """For a key of unknown origin, so a word as plain as "info" does not count."""
    return key not in ("info", "counters") and (new_result_key(key) != key or is_gone_result(key))
