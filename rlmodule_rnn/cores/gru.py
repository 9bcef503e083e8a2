"""Gated recurrent unit."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from rlmodule_rnn.cores.gru_layer import GRULayer
from rlmodule_rnn.cores.packed import Packing, runs_plainly
from rlmodule_rnn.cores.weights import start_orthogonal


class GRU(nn.Module):
    """A core of `num_layers` GRU layers, each `hidden_size` wide."""

    def __init__(self, input_size: int, hidden_size: int, num_layers: int = 1) -> None:
        super().__init__()
        self.rnn = nn.GRU(input_size, hidden_size, num_layers, batch_first=True)
        start_orthogonal(self.rnn)

    def initial_state(self) -> dict[str, Tensor]:
        return {"h": torch.zeros(self.rnn.num_layers, self.rnn.hidden_size)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        rows, steps = x.shape[:2]
        if steps > 1 and self.can_run_packed and len(state["h"]) == rows > 0:
            packing = Packing(np.full(rows, steps), steps)
            y, state = self.run_packed(packing.pack(x), state, packing)
            return packing.unpack(y), state
        y, h = self.rnn(x, state["h"].transpose(0, 1).contiguous())
        return y, {"h": h.transpose(0, 1)}

    @property
    def can_run_packed(self) -> bool:
        return runs_plainly(self.rnn, nn.GRU)

    def run_packed(
        self, x: Tensor, state: dict[str, Tensor], packing: Packing
    ) -> tuple[Tensor, dict[str, Tensor]]:
        last, start = [], state["h"][packing.order]
        for i, weights in enumerate(self.rnn.all_weights):
            x = GRULayer.apply(packing, x, *weights, start[:, i])
            last.append(packing.last(x))
        return x, {"h": torch.stack(last, 1)}
