"""The gated transformer behind the old `use_attention`, with the old `state_dict` keys.

In old rollouts a step attended to itself and a fixed number of earlier steps. Old training passes
let that window grow along each sequence, and so disagreed with the rollouts. Here every step of a
sequence sees just what it saw in the rollout.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rlmodule_rnn.ported.layers import SlimFC


def _xavier(rows: int, columns: int) -> nn.Parameter:
    return nn.Parameter(nn.init.xavier_uniform_(torch.empty(rows, columns)))


class _Gate(nn.Module):
    """A GRU step whose state is a layer's input and whose input is that layer's output."""

    def __init__(self, width: int, bias: float) -> None:
        super().__init__()
        self._w_r, self._w_z, self._w_h = (_xavier(width, width) for _ in range(3))
        self._u_r, self._u_z, self._u_h = (_xavier(width, width) for _ in range(3))
        self._bias_z = nn.Parameter(torch.full((width,), float(bias)))

    def forward(self, skipped: Tensor, computed: Tensor) -> Tensor:
        reset = (computed @ self._w_r + skipped @ self._u_r).sigmoid()
        update = (computed @ self._w_z + skipped @ self._u_z - self._bias_z).sigmoid()
        candidate = (computed @ self._w_h + (skipped * reset) @ self._u_h).tanh()
        return skipped + update * (candidate - skipped)


class _Gated(nn.Module):
    def __init__(self, layer: nn.Module, gate: _Gate) -> None:
        super().__init__()
        self._layer, self._fan_in_layer = layer, gate

    def forward(self, x: Tensor, memory: Tensor | None = None) -> Tensor:
        return self._fan_in_layer(x, self._layer(x) if memory is None else self._layer(x, memory))


class _Sinusoids(nn.Module):
    inverse_freq: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("inverse_freq", 1 / 10000 ** (torch.arange(0, width, 2.0) / width))

    def forward(self, count: int) -> Tensor:
        """One row for each distance from 0 up."""
        angles = torch.arange(count).to(self.inverse_freq)[:, None] * self.inverse_freq
        return torch.cat([angles.sin(), angles.cos()], dim=1)


class _WindowAttention(nn.Module):
    def __init__(self, width: int, heads: int, head_width: int) -> None:
        super().__init__()
        self.head_shape = (heads, head_width)
        inner = heads * head_width
        self._qkv_layer = SlimFC(width, 3 * inner, use_bias=False)
        self._linear_layer = SlimFC(inner, width, activation_fn=nn.ReLU, use_bias=False)
        self._uvar, self._vvar = _xavier(heads, head_width), _xavier(heads, head_width)
        self._pos_proj = SlimFC(width, inner, use_bias=False)
        self._rel_pos_embedding = _Sinusoids(width)
        self._input_layernorm = nn.LayerNorm(width)

    def forward(self, x: Tensor, memory: Tensor) -> Tensor:
        steps, window = x.shape[1], memory.shape[1]
        seen = self._qkv_layer(self._input_layernorm(torch.cat([memory, x], dim=1)))
        queries, keys, values = seen.unflatten(-1, (3, *self.head_shape)).permute(2, 0, 3, 1, 4)
        queries = queries[:, :, window:]  # [B, heads, T, width]

        position = torch.arange(window + steps, device=x.device)
        distance = position[window:, None] - position
        places = self._pos_proj(self._rel_pos_embedding(window + 1)).unflatten(-1, self.head_shape)
        by_distance = (queries + self._vvar[:, None]) @ places.permute(1, 2, 0)
        scores = (queries + self._uvar[:, None]) @ keys.transpose(2, 3)
        scores = scores + by_distance.gather(3, distance.clamp(0, window).expand_as(scores))
        scores = scores.masked_fill((distance < 0) | (distance > window), -torch.inf)
        mixed = (scores / self.head_shape[1] ** 0.5).softmax(-1) @ values
        return self._linear_layer(mixed.transpose(1, 2).flatten(2))


class GatedTransformer(nn.Module):
    """`[B, T, F]` to `[B, T, width]`. Each unit's state is the window of its earlier inputs."""

    def __init__(self, in_size: int, config: Mapping[str, Any]) -> None:
        super().__init__()
        width, hidden = config["attention_dim"], config["attention_position_wise_mlp_dim"]
        heads = config["attention_num_heads"], config["attention_head_dim"]
        bias = config["attention_init_gru_gate_bias"]
        self.units = config["attention_num_transformer_units"]
        self.state_shape = (config["attention_memory_inference"], width)
        self.linear_layer = SlimFC(in_size, width)
        self.attention_layers = nn.ModuleList()
        for _ in range(self.units):
            self.attention_layers.append(
                _Gated(_WindowAttention(width, *heads), _Gate(width, bias))
            )
            dense = nn.Sequential(
                nn.LayerNorm(width),
                SlimFC(width, hidden, activation_fn=nn.ReLU, use_bias=False),
                SlimFC(hidden, width, activation_fn=nn.ReLU, use_bias=False),
            )
            self.attention_layers.append(_Gated(dense, _Gate(width, bias)))

    def forward(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        x, new_state = self.linear_layer(x), []
        for unit, memory in enumerate(state):
            new_state.append(torch.cat([memory, x], dim=1)[:, x.shape[1] :])
            x = self.attention_layers[2 * unit + 1](self.attention_layers[2 * unit](x, memory))
        return x, new_state
