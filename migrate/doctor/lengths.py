"""Whether gradients reach across an episode."""

from __future__ import annotations

from collections.abc import Callable

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.harness import Harness
from rlmodule_rnn.options import Options, as_drawn

_MUCH_LONGER = 3
#: Playing further would take too long.
_MOST_STEPS = 1000


def check_lengths(harness: Harness, longest_within: Callable[[int], int]) -> list[Finding]:
    """`longest_within(n)` is the length of a real episode, or at least `n` if that is longer."""
    length = as_drawn(harness.model.model_config).get("max_seq_len", Options.max_seq_len)
    if not (harness.initial_state and length and _MUCH_LONGER * length <= _MOST_STEPS):
        return []
    if (longest := longest_within(_MUCH_LONGER * length)) < _MUCH_LONGER * length:
        return []
    evidence = f"episodes can last {longest} steps or more, and `max_seq_len` is {length}"
    return [harness.finding(codes.SHORT_SEQUENCES, evidence)]
