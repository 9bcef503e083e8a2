"""What both sides must do alike: seeds, disturbed weights, rows of episodes, gradients."""

from __future__ import annotations

import random
import zlib
from typing import Any

import numpy as np
import torch

#: Logits below this are masked ones.
MASKED = -1e3


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    # `torch.manual_seed` also formats a stack trace for each kind of device.
    torch.default_generator.manual_seed(seed)


def to_numpy(value: Any) -> np.ndarray:
    return np.array(value.detach().cpu().numpy() if torch.is_tensor(value) else value)


def cut_into_rows(lengths: list[int], max_seq_len: int) -> list[tuple[int, int, int]]:
    """(episode, first step, end): of unequal lengths, and some starting from a used state."""
    rows = []
    for episode, length in enumerate(lengths):
        starts = [0, *range(min(4, max_seq_len), length, max_seq_len)]
        ends = [*starts[1:], length]
        rows += [(episode, start, end) for start, end in zip(starts, ends)]
    return rows


def _fixed_noise(name: str, shape: Any) -> torch.Tensor:
    # NumPy's legacy generator gives the same numbers in every version.
    noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(tuple(shape))
    return torch.as_tensor(noise, dtype=torch.float32)


def gradient_summary(model: Any, logits: torch.Tensor, values: Any) -> dict[str, np.ndarray]:
    """For a fixed loss on all outputs: each gradient's norm, and its length in one direction."""
    legal = torch.where(logits > MASKED, logits, torch.zeros_like(logits))
    loss = (legal * _fixed_noise("logits", logits.shape)).sum()
    if values is not None:
        loss = loss + (values * _fixed_noise("values", values.shape)).sum()
    named = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    gradients: Any = [None] * len(named)
    if loss.requires_grad and named:
        gradients = torch.autograd.grad(loss, [p for _, p in named], allow_unused=True)
    summary = {}
    for (name, _), gradient in zip(named, gradients):
        flat = torch.zeros(1) if gradient is None else gradient
        flat = flat.to_dense() if flat.is_sparse else flat
        flat = (
            (torch.view_as_real(flat.resolve_conj()) if flat.is_complex() else flat)
            .reshape(-1)
            .double()
        )
        along = (flat * _fixed_noise(name, flat.shape).double()).sum()
        summary[name] = np.array([float(flat.norm()), float(along)])
    return summary


def disturb(model: Any, strength: float) -> dict[str, Any]:
    """Move every weight, so that small or zero initial values hide nothing. Returns a copy."""
    random = np.random.RandomState(0)
    with torch.no_grad():
        statistics = [
            b for n, b in model.named_buffers() if n.endswith(("running_mean", "running_var"))
        ]
        for tensor in statistics:
            tensor += torch.as_tensor(random.uniform(0, strength, tuple(tensor.shape))).to(
                tensor.dtype
            )
        for tensor in model.parameters():
            if tensor.is_floating_point() and tensor.numel():
                fan_in = tensor[0].numel() if tensor.dim() > 1 else 10
                noise = random.standard_normal(tuple(tensor.shape)) * strength / fan_in**0.5
                tensor += torch.as_tensor(noise).to(tensor.dtype)
    return {key: value.clone() for key, value in model.state_dict().items()}
