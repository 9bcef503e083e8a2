"""Initial weights for torch's gated cells."""

from __future__ import annotations

import torch
from torch import nn


def start_orthogonal(rnn: nn.RNNBase) -> None:
    """Each gate starts by keeping the size of its input; torch's default fades it at every step."""
    with torch.no_grad():
        for name, parameter in rnn.named_parameters():
            if name.startswith("bias"):
                parameter.zero_()
                if name.startswith("bias_ih"):
                    # The second gate decides what is kept, in the LSTM and the GRU alike.
                    parameter[rnn.hidden_size : 2 * rnn.hidden_size] = 1.0
            else:
                for gate in parameter.split(rnn.hidden_size):
                    nn.init.orthogonal_(gate)
