"""Loads old weights into a model strictly. It also runs under the user's old Python."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import torch

from migrate.verify.child import CannotCheck

_SHOWN = 6


def _listed(label: str, names: list[str]) -> list[str]:
    more = f" and {len(names) - _SHOWN} more" * (len(names) > _SHOWN)
    return [f"{label}: {', '.join(name[:200] for name in names[:_SHOWN])}{more}"] if names else []


def load_strictly(model: Any, weights: dict[str, np.ndarray]) -> None:
    """A tensor that the model holds under two names needs only one of them."""
    own = model.state_dict(keep_vars=True)
    given = {id(own[key]): value for key, value in weights.items() if key in own}
    missing = [key for key in own if id(own[key]) not in given]
    faults = [
        *_listed("Missing from the checkpoint", missing),
        *_listed("Not in the model", [key for key in weights if key not in own]),
        *_listed(
            "Of another shape",
            [
                f"{key} is {value.shape} in the checkpoint and {tuple(own[key].shape)} in the model"
                for key, value in weights.items()
                if key in own and not _is_lazy(own[key]) and value.shape != tuple(own[key].shape)
            ],
        ),
        *_listed(
            "One tensor in the model but not in the checkpoint",
            [k for k in weights if k in own and not np.array_equal(weights[k], given[id(own[k])])],
        ),
    ]
    if faults:
        advice = "Check the class and the model config"
        if missing and all(re.search(r"(^|\.)(flatten|one_hot)[._]\d", key) for key in missing):
            advice = (
                "Ray 1 neither trained nor saved these layers of its ComplexInputNetwork, and drew "
                "them anew on every restore, so this policy cannot be recovered"
            )
        raise CannotCheck(f"the weights do not fit. {'. '.join(faults)}. {advice}")
    model.load_state_dict({key: torch.tensor(given[id(value)]) for key, value in own.items()})


def _is_lazy(tensor: Any) -> bool:
    return "Uninitialized" in type(tensor).__name__
