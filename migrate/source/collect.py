"""Two ways to collect things that the analyses keep needing."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

K = TypeVar("K")
T = TypeVar("T")


def reachable(starts: Iterable[T], step: Callable[[T], Iterable[T]]) -> list[T]:
    """`starts` and all that steps lead to from them, each once, nearest first."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for item in found:
        for other in step(item):
            if other not in seen:
                seen.add(other)
                found.append(other)
    return found


def grouped(pairs: Iterable[tuple[K, T]]) -> dict[K, list[T]]:
    groups: dict[K, list[T]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups
