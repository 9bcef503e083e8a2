"""minGRU: gates that read only the input, so that the recurrence has no matrix product."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

#: The steps that a block's convolution reaches.
_TAPS = 4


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


class _Block(nn.Module):
    """The paper's: a short convolution over time, the recurrence and an MLP, each with a skip."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.before_memory, self.before_mlp = nn.LayerNorm(size), nn.LayerNorm(size)
        # Each channel starts as the input of one of the steps in its reach.
        self.taps = nn.Parameter(torch.eye(_TAPS)[:, torch.arange(size) % _TAPS])
        self.memory = _Layer(size, size)
        self.mlp = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, size))
        with torch.no_grad():
            # Memories from one step to a few hundred.
            self.memory.gate_and_candidate.bias[:size] = torch.linspace(-6, 2, size)

    def forward(self, x: Tensor, h: Tensor, recent: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        steps, normed = x.shape[1], self.before_memory(x)
        seen = torch.cat([recent.to(normed.dtype), normed], 1)
        weighted = [tap * seen[:, i : i + steps] for i, tap in enumerate(self.taps)]
        y, h = self.memory(torch.stack(weighted).sum(0), h)
        x = x + y
        return x + self.mlp(self.before_mlp(x)), h, seen[:, steps:]


class MinGRU(nn.Module):
    """A core whose gates read only the input (Feng et al., 2024). `blocks` adds their block."""

    def __init__(
        self, input_size: int, hidden_size: int, num_layers: int = 1, blocks: bool = False
    ) -> None:
        super().__init__()
        self.hidden_size, self.has_blocks = hidden_size, blocks
        if blocks:
            is_narrow = input_size != hidden_size
            self.embed = nn.Linear(input_size, hidden_size) if is_narrow else nn.Identity()
        sizes = [input_size] + [hidden_size] * (num_layers - 1)
        self.layers = nn.ModuleList(
            _Block(hidden_size) if blocks else _Layer(size, hidden_size) for size in sizes
        )

    def initial_state(self) -> dict[str, Tensor]:
        count, size = len(self.layers), self.hidden_size
        recent = {"recent": torch.zeros(count, _TAPS - 1, size)} if self.has_blocks else {}
        return {"h": torch.zeros(count, size), **recent}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        last = []
        if self.has_blocks:
            x = self.embed(x)
            for i, block in enumerate(self.layers):
                x, *own = block(x, state["h"][:, i], state["recent"][:, i])
                last.append(own)
            h, recent = (torch.stack(parts, dim=1) for parts in zip(*last, strict=True))
            return x, {"h": h, "recent": recent}
        for i, layer in enumerate(self.layers):
            x, h = layer(x, state["h"][:, i])
            last.append(h)
        return x, {"h": torch.stack(last, dim=1)}
