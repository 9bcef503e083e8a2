"""What both stacks must do alike: seeds, batches and gradients."""

from __future__ import annotations

import random
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
import tree

#: Logits below this are masked ones.
MASKED = -1e3


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    # `torch.manual_seed` also formats a stack trace for each kind of device.
    torch.default_generator.manual_seed(seed)


def to_numpy(value: object) -> np.ndarray:
    return np.array(value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value)


def _fixed_noise(name: str, shape: torch.Size) -> torch.Tensor:
    # NumPy's legacy generator gives the same numbers in every version.
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tuple(shape))
    return torch.as_tensor(noise, dtype=torch.float32)


def gradients_of(model: torch.nn.Module, loss: torch.Tensor) -> dict[str, torch.Tensor | None]:
    """For each trainable parameter; None if the loss does not depend on it."""
    trainable = {name: p for name, p in model.named_parameters() if p.requires_grad}
    if not (loss.requires_grad and trainable):
        return dict.fromkeys(trainable)
    found = torch.autograd.grad(loss, list(trainable.values()), allow_unused=True)
    return dict(zip(trainable, found))


def gradient_summary(
    model: torch.nn.Module, logits: torch.Tensor, values: torch.Tensor | None
) -> dict[str, np.ndarray]:
    """For a fixed loss on all outputs: each gradient's norm, and its length in one direction."""
    legal = torch.where(logits > MASKED, logits, torch.zeros_like(logits))
    loss = (legal * _fixed_noise("logits", logits.shape)).sum()
    if values is not None:
        loss = loss + (values * _fixed_noise("values", values.shape)).sum()
    summary = {}
    for name, gradient in gradients_of(model, loss).items():
        flat = torch.zeros(1) if gradient is None else gradient
        flat = flat.to_dense() if flat.is_sparse else flat
        flat = torch.view_as_real(flat.resolve_conj()) if flat.is_complex() else flat
        flat = flat.reshape(-1).double()
        along = (flat * _fixed_noise(name, flat.shape).double()).sum()
        summary[name] = np.array([float(flat.norm()), float(along)])
    return summary


def concatenate(batches: Iterable[dict[str, Any]]) -> dict[str, Any]:
    return tree.map_structure(lambda *parts: torch.cat(parts), *batches)


def copy_batch(batch: dict[str, Any]) -> dict[str, Any]:
    return tree.map_structure(lambda x: x.clone() if torch.is_tensor(x) else x, batch)
