"""Encoders for the specs' `encoder` option, and the pieces for a module of your own."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values
from rlmodule_rnn.cores import GRU, LRU, LSTM, MinGRU, WindowAttention
from rlmodule_rnn.layers.boards import Convolution, GridEmbedding
from rlmodule_rnn.layers.encoders import ConvFilters, Encoder
from rlmodule_rnn.layers.entities import Entities
from rlmodule_rnn.layers.masks import ActionMask
from rlmodule_rnn.modules.own import Module

__all__ = [
    "GRU",
    "LRU",
    "LSTM",
    "ActionMask",
    "Convolution",
    "Entities",
    "GridEmbedding",
    "MinGRU",
    "Module",
    "ObservationEncoder",
    "WindowAttention",
]


class ObservationEncoder(nn.Module):
    """The specs' default encoder: any space, with any leading axes, to `size` features."""

    def __init__(
        self,
        space: spaces.Space,
        hiddens: Sequence[int] = (256,),
        activation: type[nn.Module] = nn.Tanh,
        filters: ConvFilters | None = None,
    ) -> None:
        super().__init__()
        self.space, self.layers = space, Encoder(leaf_spaces(space), hiddens, activation, filters)
        self.size = self.layers.size

    def forward(self, obs: Nest) -> Tensor:
        dtype = next((weight.dtype for weight in self.parameters()), torch.float32)
        return self.layers(leaf_values(self.space, obs), dtype)
