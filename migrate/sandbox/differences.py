"""Says whether two arrays differ by more than rounding, and where."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from migrate.sandbox.child.tensors import MASKED

#: Relative to each number plus the typical size of its neighbours.
TOLERANCE = 5e-5
_GRADIENT_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Comparison:
    largest: float = 0.0
    #: None if they agree.
    problem: str | None = None


def compare(
    found: ArrayLike | None,
    expected: ArrayLike | None,
    where: Callable[[int], str] = lambda row: "",
) -> Comparison:
    """`where` names a place on the first axis."""
    if found is None or expected is None:
        same = found is None and expected is None
        return Comparison(problem=None if same else "only one side has them")
    found, expected = np.asarray(found), np.asarray(expected)
    if found.shape != expected.shape:
        return Comparison(problem=f"shape {found.shape} instead of {expected.shape}")
    if expected.size == 0:
        return Comparison()
    wide = np.result_type(found, expected, np.float64)
    found, expected = np.atleast_1d(found.astype(wide)), np.atleast_1d(expected.astype(wide))
    ordinary = np.isfinite(expected) & (expected.real > MASKED)
    scale = np.abs(expected[ordinary]).mean() if ordinary.any() else 1.0
    with np.errstate(invalid="ignore"):
        same = (found == expected) | (np.isnan(found) & np.isnan(expected))
        error = np.where(
            same, 0.0, np.nan_to_num(np.abs(found - expected), nan=np.inf, posinf=np.inf)
        )
        wrong = np.isinf(error) | (error > TOLERANCE * (np.abs(expected) + scale) + 1e-9)
    if not wrong.any():
        return Comparison(float(error[ordinary].max(initial=0.0)))
    first = tuple(np.argwhere(wrong)[0])
    return Comparison(
        float(error[wrong].max()),
        f"off by up to {error[wrong].max():.3g}, first{where(int(first[0]))}: "
        f"{found[first]:.6g} instead of {expected[first]:.6g}",
    )


def compare_gradients(found: dict[str, Any], expected: dict[str, Any]) -> str | None:
    if found.keys() != expected.keys():
        return f"{min(found.keys() ^ expected.keys())} is trainable on one side only"
    # A gradient that cancels to zero is left with the rounding of the large ones.
    floor = 1e-5 * max(
        (summary[0] for summary in expected.values() if np.isfinite(summary[0])), default=0
    )
    for name, summary in expected.items():
        if not np.isfinite(summary).all():
            continue  # Nothing to hold the port to.
        if not (np.abs(found[name] - summary) <= _GRADIENT_TOLERANCE * summary[0] + floor).all():
            off = np.abs(found[name] - summary).max()
            norms = f"norm {found[name][0]:.4g} instead of {summary[0]:.4g}"
            return f"that of {name} is off by {off:.3g}, with {norms}"
    return None
