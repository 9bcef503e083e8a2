"""Long short-term memory."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor, nn

from rlmodule_rnn.cores.end_to_end import end_to_end
from rlmodule_rnn.cores.packed import Packing, runs_plainly
from rlmodule_rnn.cores.weights import start_orthogonal

# Its sigmoid is exactly zero, whatever the other inputs add.
_SHUT = -1e9
_ONE_LAYER: dict[str, Any] = {
    "has_biases": True,
    "num_layers": 1,
    "dropout": 0.0,
    "train": True,
    "bidirectional": False,
    "batch_first": False,
}


class LSTM(nn.Module):
    """A core of `num_layers` LSTM layers, each `hidden_size` wide."""

    def __init__(self, input_size: int, hidden_size: int, num_layers: int = 1) -> None:
        super().__init__()
        self.rnn = nn.LSTM(input_size, hidden_size, num_layers, batch_first=True)
        start_orthogonal(self.rnn)

    def initial_state(self) -> dict[str, Tensor]:
        shape = (self.rnn.num_layers, self.rnn.hidden_size)
        return {"h": torch.zeros(shape), "c": torch.zeros(shape)}

    def forward(self, x: Tensor, state: dict[str, Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        layers_first = tuple(state[key].transpose(0, 1).contiguous() for key in ("h", "c"))
        y, (h, c) = self.rnn(x, layers_first)
        # Of a transposed state, the exporter of torch 2.10 cannot take the view that follows.
        return y, {"h": torch.stack(h.unbind(), 1), "c": torch.stack(c.unbind(), 1)}

    @property
    def can_run_packed(self) -> bool:
        return runs_plainly(self.rnn, nn.LSTM)

    def run_packed(
        self, x: Tensor, state: dict[str, Tensor], packing: Packing
    ) -> tuple[Tensor, None]:
        """It gives no new state. A wipe is one more input, whose weight shuts every gate."""
        both = torch.stack([state["h"], state["c"]])
        rows = end_to_end(packing, (both.detach() == 0).all((0, 2, 3)).tolist())
        starts, shut = both[:, rows.leaders], x.new_full((4 * self.rnn.hidden_size, 1), _SHUT)
        x = x.index_select(0, rows.sources.flatten()).unflatten(0, rows.sources.shape)
        for i, (from_input, *others) in enumerate(self.rnn.all_weights):
            weights = [torch.cat([from_input, shut], dim=1), *others]
            start = [own[None, :, i].contiguous() for own in starts]
            x = torch.lstm(torch.cat([x, rows.wipes], dim=-1), start, weights, **_ONE_LAYER)[0]
        return x.flatten(0, 1).index_select(0, rows.slots), None
