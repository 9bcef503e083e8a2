"""A gated linear recurrent unit (Orvieto et al., 2023): complex numbers that turn and fade."""

from __future__ import annotations

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn


def _recur(turn: Tensor, writes: Tensor, start: Tensor) -> Tensor:
    """`h[t] = turn * h[t - 1] + writes[t]` for `[B, T, N]`, in about `2 * sqrt(T)` operations.

    All chunks of the sequence run at once from zero, and then each gets what the earlier ones left.
    """
    rows, steps, units = writes.shape
    length = steps if rows * units >= 2048 else math.isqrt(steps - 1) + 1
    states = writes.new_zeros(rows, -(-steps // length), length, units)
    states.flatten(1, 2)[:, :steps] = writes
    states[:, 0, 0].addcmul_(turn, start)
    for earlier, later in pairwise(states.unbind(2)):
        later.addcmul_(turn, earlier)
    if length < steps:
        powers = turn.expand(length, -1).cumprod(0)
        for earlier, later in pairwise(states.unbind(1)):
            later.addcmul_(powers, earlier[:, -1:])
    return states.flatten(1, 2)[:, :steps]


class _Scan(torch.autograd.Function):
    """The gradient of the recurrence is the same recurrence, backwards in time."""

    @staticmethod
    def forward(ctx: Any, turn: Tensor, writes: Tensor, start: Tensor) -> Tensor:
        states = _recur(turn, writes, start)
        ctx.save_for_backward(turn, states, start)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        turn, states, start = ctx.saved_tensors
        back = turn.conj_physical()
        total = _recur(back, gradient.flip(1), torch.zeros_like(start)).flip(1)
        earlier = torch.cat([start[:, None], states[:, :-1]], 1).conj_physical_()
        return earlier.mul_(total).sum((0, 1)), total, total[:, 0] * back


class Layer(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, units: int, longest: float) -> None:
        super().__init__()
        self.sizes = [units, units, hidden_size, hidden_size]
        #: What to write and its gate, then what skips the memory and what gates its output.
        self.from_input = nn.Linear(input_size, sum(self.sizes))
        self.read = nn.Linear(2 * units, hidden_size)
        # Memories last from a few steps to `longest`. A quarter of them do not turn, and so count.
        rates = torch.logspace(-math.log10(longest), -0.7, units)[torch.randperm(units)]
        self.log_rate = nn.Parameter(rates.log())
        phases = torch.linspace(0, math.pi, units - units // 4 + 2)[1:-1]
        self.phase = nn.Parameter(torch.cat([torch.zeros(units // 4), phases]) / PHASE_UNIT)

    def constants(self) -> tuple[Tensor, Tensor, Tensor]:
        """The real and imaginary parts of a step's turn, and the gain that keeps states at 1."""
        radius, phase = (-self.log_rate.float().exp()).exp(), self.phase.float() * PHASE_UNIT
        return radius * phase.cos(), radius * phase.sin(), (1 + 1e-6 - radius * radius).sqrt()

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """`h` is `[B, units, 2]`."""
        value, gate, skip, out = self.from_input(x).split(self.sizes, -1)
        real, imaginary, gain = self.constants()
        writes, h = (value * gate.sigmoid()).float() * gain, h.float()
        if x.shape[1] == 1:  # Without complex numbers, which ONNX lacks.
            a, b = h[..., 0], h[..., 1]
            new = [real * a - imaginary * b + writes[:, 0], imaginary * a + real * b]
            states = torch.stack(new, -1)[:, None]
        else:
            turn, start = torch.complex(real, imaginary), torch.view_as_complex(h.contiguous())
            states = torch.view_as_real(_Scan.apply(turn, writes.to(turn.dtype), start))
        recalled = self.read(
            nn.functional.layer_norm(states.flatten(2), (2 * self.sizes[0],)).to(x.dtype)
        )
        return nn.functional.leaky_relu(recalled * 2 * out.sigmoid() + skip), states[:, -1]


#: Adam moves every weight equally far, and a long memory is lost if its phase moves that much.
PHASE_UNIT = 0.1


class LRU(nn.Module):
    """A core of `units` complex numbers a layer, which at first last up to `longest` steps."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        units: int = 128,
        longest: float = 1000,
    ) -> None:
        super().__init__()
        if units < 1 or longest < 5:
            raise ValueError("`units` must be 1 or more, and `longest` 5 or more.")
        self.units = units
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(Layer(size, hidden_size, units, longest) for size in sizes)

    def initial_state(self) -> dict[str, Tensor]:
        return {"h": torch.zeros(len(self.layers), self.units, 2)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        last = []
        for i, layer in enumerate(self.layers):
            y, h = layer(x, state["h"][:, i])
            x = x + y if i else y
            last.append(h)
        return x, {"h": torch.stack(last, dim=1)}
