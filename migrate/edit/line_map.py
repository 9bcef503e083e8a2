"""Leads from the lines of a rewritten file back to the lines that they came from."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import SequenceMatcher

#: Comparing each line with each other one takes too long in a larger block.
_LARGEST_BLOCK = 200


def line_map(old: Sequence[bytes], new: Sequence[bytes]) -> dict[int, int]:
    """New line number -> old one, counting from 1."""
    old, new = ([line.partition(b"  # TODO(migrate")[0] for line in x] for x in (old, new))
    lines = {}
    for kind, first, last, new_first, new_last in SequenceMatcher(None, old, new).get_opcodes():
        for offset, line in enumerate(new[new_first:new_last]):
            at = min(first + offset, last - 1)
            if kind == "replace" and last - first <= _LARGEST_BLOCK:
                at = max(range(first, last), key=lambda i: _likeness(old[i], line))
            lines[new_first + offset + 1] = max(at + 1, 1)
    return lines


def _likeness(a: bytes, b: bytes) -> float:
    return SequenceMatcher(None, a.split(), b.split()).ratio()
