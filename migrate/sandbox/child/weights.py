"""The weights that a model is run with: those of an old checkpoint, or perturbed ones."""

from __future__ import annotations

import re

import numpy as np
import torch

from migrate.sandbox.child.errors import CannotCheck, listed


def load_strictly(model: torch.nn.Module, weights: dict[str, np.ndarray]) -> None:
    """A tensor that the model holds under two names needs only one of them."""
    own = model.state_dict(keep_vars=True)
    given = {id(own[key]): value for key, value in weights.items() if key in own}
    missing = [key for key in own if id(own[key]) not in given]
    by_fault = {
        "Missing from the checkpoint": missing,
        "Not in the model": [key for key in weights if key not in own],
        "Of another shape": [
            f"{key} is {value.shape} in the checkpoint and {tuple(own[key].shape)} in the model"
            for key, value in weights.items()
            if key in own and not is_lazy(own[key]) and value.shape != tuple(own[key].shape)
        ],
        "One tensor in the model but not in the checkpoint": [
            k for k in weights if k in own and not np.array_equal(weights[k], given[id(own[k])])
        ],
    }
    faults = [f"{fault}: {listed(names, most=6)}" for fault, names in by_fault.items() if names]
    if faults:
        advice = "Check the class and the model config"
        if missing and all(re.search(r"(^|\.)(flatten|one_hot)[._]\d", key) for key in missing):
            advice = (
                "Ray 1 neither trained nor saved these layers of its ComplexInputNetwork, and drew "
                "them anew on every restore, so this policy cannot be recovered"
            )
        raise CannotCheck(f"the weights do not fit. {'. '.join(faults)}. {advice}")
    model.load_state_dict({key: torch.tensor(given[id(value)]) for key, value in own.items()})


def is_lazy(tensor: torch.Tensor) -> bool:
    return "Uninitialized" in type(tensor).__name__


def copy_of_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {key: value.clone() for key, value in model.state_dict().items()}


def perturb(model: torch.nn.Module, strength: float) -> None:
    """Move every weight, so that small or zero initial values hide nothing."""
    random = np.random.RandomState(0)
    with torch.no_grad():
        for name, buffer in model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                noise = random.uniform(0, strength, tuple(buffer.shape))
                buffer.add_(torch.as_tensor(noise).to(buffer.dtype))
        for tensor in model.parameters():
            if tensor.is_floating_point() and tensor.numel():
                fan_in = tensor[0].numel() if tensor.dim() > 1 else 10
                noise = random.standard_normal(tuple(tensor.shape)) * strength / fan_in**0.5
                tensor.add_(torch.as_tensor(noise).to(tensor.dtype))
