"""Long short-term memory."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from rlmodule_rnn.cores.weights import start_orthogonal


class LSTM(nn.Module):
    def __init__(self, input_size: int, hidden_size: int, num_layers: int) -> None:
        super().__init__()
        self.rnn = nn.LSTM(input_size, hidden_size, num_layers, batch_first=True)
        start_orthogonal(self.rnn)

    def initial_state(self) -> dict[str, Tensor]:
        shape = (self.rnn.num_layers, self.rnn.hidden_size)
        return {"h": torch.zeros(shape), "c": torch.zeros(shape)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        layers_first = tuple(state[key].transpose(0, 1).contiguous() for key in ("h", "c"))
        y, (h, c) = self.rnn(x, layers_first)
        return y, {"h": h.transpose(0, 1), "c": c.transpose(0, 1)}
