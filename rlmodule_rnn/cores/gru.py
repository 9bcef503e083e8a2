"""Gated recurrent unit."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from rlmodule_rnn.cores.weights import start_orthogonal


class GRU(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, num_layers: int = 1) -> None:
        super().__init__()
        self.rnn = nn.GRU(input_size, hidden_size, num_layers, batch_first=True)
        start_orthogonal(self.rnn)

    def initial_state(self) -> dict[str, Tensor]:
        return {"h": torch.zeros(self.rnn.num_layers, self.rnn.hidden_size)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        y, h = self.rnn(x, state["h"].transpose(0, 1).contiguous())
        return y, {"h": h.transpose(0, 1)}
