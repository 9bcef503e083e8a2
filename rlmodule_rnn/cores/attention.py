"""Gated causal attention over a window of earlier steps."""

from __future__ import annotations

import math

import torch
from torch import Tensor, nn


class _Block(nn.Module):
    def __init__(self, size: int, window: int, num_heads: int, memory_size: int) -> None:
        super().__init__()
        self.num_heads, self.head_size = num_heads, math.ceil(size / num_heads)
        inner = num_heads * self.head_size
        self.before_attention, self.before_mlp = nn.LayerNorm(size), nn.LayerNorm(size)
        # RLlib stores the state at every step, so it holds a summary and not keys and values.
        self.summarise = nn.Linear(size, memory_size)
        self.query = nn.Linear(size, inner)
        self.key_and_value = nn.Linear(memory_size, 2 * inner)
        self.distance_keys = nn.Parameter(torch.randn(num_heads, self.head_size, window + 1))
        self.out = nn.Linear(inner, size)
        self.mlp = nn.Sequential(nn.Linear(size, size), nn.GELU(), nn.Linear(size, size))
        self.gates = nn.ModuleList(nn.Linear(size, size) for _ in range(2))

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.num_heads, self.head_size)).transpose(1, 2)

    def forward(
        self, x: Tensor, memory: Tensor, distance: Tensor, visible: Tensor
    ) -> tuple[Tensor, Tensor]:
        normed = self.before_attention(x)
        summary = self.summarise(normed)
        summaries = torch.cat([memory.to(summary.dtype), summary], dim=1)
        query = self._by_head(self.query(normed)) / math.sqrt(self.head_size)
        key, value = map(self._by_head, self.key_and_value(summaries).chunk(2, dim=-1))
        by_distance = (query @ self.distance_keys).gather(
            -1, distance.expand(*query.shape[:2], -1, -1)
        )
        scores = (query @ key.transpose(-1, -2) + by_distance).masked_fill(~visible, -math.inf)
        attended = self.out((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))
        x = x + self.gates[0](normed).sigmoid() * attended
        normed = self.before_mlp(x)
        return x + self.gates[1](normed).sigmoid() * self.mlp(normed), summaries[:, x.shape[1] :]


class WindowAttention(nn.Module):
    """Each layer sees the current step and the `window` before it, with their distances."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        window: int = 16,
        num_heads: int = 4,
        memory_size: int = 32,
        positions: bool = False,
    ) -> None:
        super().__init__()
        if min(window, num_heads, memory_size) < 1:
            raise ValueError("`window`, `num_heads` and `memory_size` must be 1 or more.")
        self.window, self.memory_size = window, memory_size
        self.embed = (
            nn.Identity() if input_size == hidden_size else nn.Linear(input_size, hidden_size)
        )
        self.positions = nn.Embedding(window + 1, hidden_size) if positions else None
        self.blocks = nn.ModuleList(
            _Block(hidden_size, window, num_heads, memory_size) for _ in range(num_layers)
        )

    def initial_state(self) -> dict[str, Tensor]:
        memory = torch.zeros(len(self.blocks), self.window, self.memory_size)
        return {"memory": memory, "filled": torch.zeros(1)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        steps, filled = x.shape[1], state["filled"]
        times = torch.arange(-self.window, steps, device=x.device)
        distance = times[self.window :, None] - times
        happened = (times >= -filled)[:, None, None]
        visible = (distance >= 0) & (distance <= self.window) & happened
        distance = distance.clamp(0, self.window)
        x, memories = self.embed(x), []
        if self.positions:
            x = x + self.positions((filled.long() + times[self.window :]).clamp(max=self.window))
        for i, block in enumerate(self.blocks):
            x, memory = block(x, state["memory"][:, i], distance, visible)
            memories.append(memory)
        new = {
            "memory": torch.stack(memories, dim=1),
            "filled": (filled + steps).clamp(max=self.window),
        }
        return x, new
