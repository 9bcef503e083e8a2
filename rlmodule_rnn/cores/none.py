"""Dense layers without memory: the control against which to judge the other cores."""

from __future__ import annotations

from torch import Tensor, nn


class NoMemory(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.layers = nn.Sequential()
        for size in [input_size] + [hidden_size] * (num_layers - 1):
            self.layers.extend([nn.Linear(size, hidden_size), nn.Tanh()])

    def initial_state(self) -> dict[str, Tensor]:
        return {}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        return self.layers(x), {}
