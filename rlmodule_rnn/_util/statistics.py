"""Running means and variances, kept in step across env runners."""

from __future__ import annotations

import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

_FORMAT = 1
_EPSILON = 1e-6
#: Ends the name of a part that greedy rollouts gathered.
_GREEDY = "-greedy"
#: The one part of statistics that stand still.
_FROZEN = "frozen"


@dataclass(frozen=True)
class Moments:
    count: int = 0
    mean: Any = 0.0
    #: The sum of squared deviations from the mean.
    spread: Any = 0.0

    def __add__(self, other: Moments) -> Moments:
        count, gap = self.count + other.count, other.mean - self.mean
        share = other.count / max(count, 1)
        spread = self.spread + other.spread + gap**2 * self.count * share
        return Moments(count, self.mean + gap * share, spread)

    @property
    def scale(self) -> Any:
        return np.sqrt(self.spread / max(self.count - 1, 1)) + _EPSILON

    def standardise(self, x: np.ndarray) -> np.ndarray:
        return (x - self.mean) / self.scale

    def standardise_in_turn(self, rows: np.ndarray) -> np.ndarray:
        """Each row by these moments with the rows up to it, as if they came one at a time."""
        gaps = rows - (self.mean if self.count else rows[0])
        counts = (self.count + np.arange(1.0, len(rows) + 1)).reshape(-1, *[1] * (rows.ndim - 1))
        sums = gaps.cumsum(0)
        shifts = sums / counts
        spreads = np.maximum(self.spread + (gaps * gaps).cumsum(0) - sums * shifts, 0)
        return (gaps - shifts) / (np.sqrt(spreads / np.maximum(counts - 1, 1)) + _EPSILON)


def statistics_name(module_id: str | None, leaf: int | None = None) -> str:
    """`module_id` is None where there is one agent, and `leaf` for the flat observation."""
    return str(module_id) if leaf is None else f"{module_id}/{leaf}"


def renamed(totals: dict[str, Moments], old: str | None, new: str | None) -> dict[str, Moments]:
    """One module's statistics, as those of another."""
    split = ((*name.partition("/"), moments) for name, moments in totals.items())
    return {f"{new}{slash}{leaf}": x for owner, slash, leaf, x in split if owner == str(old)}


def state_holding(totals: dict[str, Moments], is_frozen: bool = False) -> dict[str, Any]:
    """The state of a filter that has seen just this."""
    parts = {
        name: {_FROZEN if is_frozen else "earlier": vars(moments)}
        for name, moments in totals.items()
    }
    return {"format": _FORMAT, "statistics": parts}


class RunningFilter:
    """Goes before a connector among the bases. Keeps statistics by name and by runner.

    A runner's own part only grows, so merging keeps the larger of two, and a state that is
    merged twice counts once.
    """

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)
        self._runner = uuid.uuid4().hex
        self._parts: dict[str, dict[str, Moments]] = {}
        self.totals: dict[str, Moments] = {}

    def standardise(self, name: str, rows: ArrayLike, explore: bool | None = None) -> np.ndarray:
        """Count each of the rows in, and rescale it.

        Greedy rollouts leave alone what exploring ones have gathered, so that an evaluation
        measures the policy that would be deployed.
        """
        x = np.asarray(rows, np.float64)
        parts, is_greedy = self._parts.setdefault(name, {}), explore is False
        counts = not is_greedy or all(runner.endswith(_GREEDY) for runner in parts)
        if not counts or _FROZEN in parts:
            return self.totals[name].standardise(x)
        runner, mean = self._runner + _GREEDY * is_greedy, x.sum(0) / len(x)
        before, new = (
            self.totals.get(name, Moments()),
            Moments(len(x), mean, ((x - mean) ** 2).sum(0)),
        )
        parts[runner], self.totals[name] = parts.get(runner, Moments()) + new, before + new
        return before.standardise_in_turn(x)

    def get_state(self, components: object = None, **kwargs: object) -> dict[str, Any]:
        parts = {name: {r: vars(m) for r, m in own.items()} for name, own in self._parts.items()}
        return {"format": _FORMAT, "statistics": parts}

    def set_state(self, state: dict[str, Any]) -> None:
        self._load([state])

    def merge_states(self, states: list[dict[str, Any]]) -> dict[str, Any]:
        self._load([self.get_state(), *states])
        return self.get_state()

    def _load(self, states: Iterable[dict[str, Any]]) -> None:
        parts: dict[str, dict[str, Moments]] = {}
        for state in filter(None, states):
            if state["format"] > _FORMAT:
                raise ValueError(
                    "These filter statistics are from a newer rlmodule-rnn. Upgrade it."
                )
            for name, by_runner in state["statistics"].items():
                known = parts.setdefault(name, {})
                for runner, moments in by_runner.items():
                    if moments["count"] > known.get(runner, Moments()).count:
                        known[runner] = Moments(**moments)
        self._parts = parts = {
            name: {_FROZEN: own[_FROZEN]} if _FROZEN in own else own for name, own in parts.items()
        }
        self.totals = {name: reduce(Moments.__add__, own.values()) for name, own in parts.items()}
