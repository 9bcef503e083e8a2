"""The recursion of V-trace (Espeholt et al., 2018), over steps in their order."""

from __future__ import annotations

from itertools import accumulate

from torch import Tensor


def _at_most(ratios: Tensor, limit: float | None) -> Tensor:
    return ratios if limit is None else ratios.clamp(max=limit)


def corrections(
    errors: Tensor, ratios: Tensor, onward: Tensor, limits: tuple[float | None, float | None]
) -> tuple[Tensor, Tensor]:
    """What to add to each value for its target, and the advantages.

    `errors` are those of one step. `onward` is the discount, or zero where a trace ends. `limits`
    are those of the ratios in the targets and in the advantages.
    """
    own, decays = _at_most(ratios, limits[0]) * errors, onward * ratios.clamp(max=1)
    backwards = zip(own.tolist()[::-1], decays.tolist()[::-1], strict=True)
    sums = accumulate(backwards, lambda later, step: step[0] + step[1] * later, initial=0.0)
    gaps = errors.new_tensor(list(sums)[::-1])
    return gaps[:-1], (errors + onward * gaps[1:]) * _at_most(ratios, limits[1])
