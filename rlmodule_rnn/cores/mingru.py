"""minGRU: gates that read only the input, so that the recurrence has no matrix product."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn


class _Scan(torch.autograd.Function):
    """`h[t] = keep[t] * h[t - 1] + write[t]`, with time first.

    On a CPU a loop with its own backward pass is faster than a parallel scan.
    """

    @staticmethod
    def forward(ctx: Any, keep: Tensor, write: Tensor, start: Tensor) -> Tensor:
        states, previous = torch.empty_like(write), start
        for k, w, out in zip(keep, write, states, strict=True):
            previous = torch.addcmul(w, k, previous, out=out)
        ctx.save_for_backward(keep, states, start)
        return states

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keep, states, start = ctx.saved_tensors
        total = gradient.clone(memory_format=torch.contiguous_format)
        for t in reversed(range(len(total) - 1)):
            total[t].addcmul_(keep[t + 1], total[t + 1])
        return total * torch.cat([start[None], states[:-1]]), total, total[0] * keep[0]


class _Layer(nn.Module):
    def __init__(self, input_size: int, hidden_size: int) -> None:
        super().__init__()
        self.gate_and_candidate = nn.Linear(input_size, 2 * hidden_size)
        # The recurrence is linear and unit by unit, so the units are mixed afterwards.
        self.mix = nn.Linear(hidden_size + input_size, hidden_size)
        with torch.no_grad():
            # Start with memories from about one step to about fifty.
            self.gate_and_candidate.bias[:hidden_size] = torch.linspace(-4, 1, hidden_size)

    def forward(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        gate, candidate = self.gate_and_candidate(x).chunk(2, dim=-1)
        update = gate.sigmoid()
        keep, write, h = 1 - update, update * candidate, h.to(update.dtype)
        if x.shape[1] == 1:
            states = torch.addcmul(write, keep, h[:, None])
        else:
            states = _Scan.apply(keep.transpose(0, 1), write.transpose(0, 1), h).transpose(0, 1)
        return nn.functional.gelu(self.mix(torch.cat([states, x], dim=-1))), states[:, -1]


class MinGRU(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, num_layers: int = 1) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(_Layer(size, hidden_size) for size in sizes)

    def initial_state(self) -> dict[str, Tensor]:
        return {"h": torch.zeros(len(self.layers), self.hidden_size)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        last = []
        for i, layer in enumerate(self.layers):
            x, h = layer(x, state["h"][:, i])
            last.append(h)
        return x, {"h": torch.stack(last, dim=1)}
