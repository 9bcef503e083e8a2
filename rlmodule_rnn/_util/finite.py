"""Refuses NaN and infinite inputs, after which no logit would be lower than an illegal one."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from torch import Tensor

from rlmodule_rnn._util.eager import is_plain_array
from rlmodule_rnn._util.nests import Array


def _is_finite(x: Array) -> bool:
    if not isinstance(x, Tensor):
        finite = np.isfinite(x)
        return np.count_nonzero(finite) == finite.size  # On one step, `all` takes thrice as long.
    if not x.is_floating_point() or x.is_meta:
        return True
    if is_plain_array(x):
        return _is_finite(x.numpy())
    # The sum is the quickest test, but may overflow.
    return math.isfinite(x.detach().sum()) or bool(x.isfinite().all())


def refuse_not_finite(names: Iterable[str], values: Iterable[Any]) -> None:
    for name, value in zip(names, values, strict=True):
        if not _is_finite(value):
            raise ValueError(
                f"The env's {name} holds NaN or an infinite value. Make the env return finite "
                "numbers there, for example with `numpy.nan_to_num`."
            )
