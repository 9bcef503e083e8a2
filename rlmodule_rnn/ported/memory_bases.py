"""RLlib's models with memory, as bases and as parts of a user's own."""

from __future__ import annotations

import math
from typing import Any

import torch
from gymnasium import spaces
from gymnasium.spaces import Space
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space
from torch import Tensor, nn

from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.ported.defaults import ModelConfig
from rlmodule_rnn.ported.gtrxl import GatedTransformer
from rlmodule_rnn.ported.layers import SlimFC
from rlmodule_rnn.ported.memory import Attention, LSTMMemory, Past
from rlmodule_rnn.ported.module import PortedModule, PortedRecurrentModule
from rlmodule_rnn.ported.views import SeqLens, State, ViewRequirement

_SIZES = {
    "num_transformer_units": 1,
    "attention_dim": 64,
    "num_heads": 2,
    "memory_inference": 50,
    "memory_training": 50,
    "head_dim": 32,
    "position_wise_mlp_dim": 32,
    "init_gru_gate_bias": 2.0,
}


def _key_of(size: str) -> str:
    """Its name in a model config."""
    return f"attention_{size.removeprefix('attention_')}"


class GTrXLNet(PortedRecurrentModule):
    """Takes a window of earlier states, and returns the state of each new step."""

    def __init__(
        self,
        observation_space: Any,
        action_space: Space,
        num_outputs: int | None,
        model_config: ModelConfig,
        name: str,
        **sizes: Any,
    ) -> None:
        if refused := sizes.keys() - _SIZES:
            raise TypeError(f"__init__() got an unexpected keyword argument {min(refused)!r}")
        super().__init__(observation_space, action_space, num_outputs, model_config, name)
        self.__dict__.update(sizes := _SIZES | sizes)
        self.max_seq_len, self.obs_dim = model_config["max_seq_len"], observation_space.shape[0]
        core = GatedTransformer(self.obs_dim, {_key_of(key): x for key, x in sizes.items()})
        self.linear_layer, self.attention_layers = core.linear_layer, core.attention_layers
        self.layers = [self.linear_layer, *self.attention_layers]
        window, width = core.state_shape
        self.logits: Any = None
        self.values_out: Any = None
        self._value_out: Any = None
        if num_outputs is not None:
            self.logits = SlimFC(width, num_outputs, activation_fn=nn.ReLU)
            self.values_out = SlimFC(width, 1)
        self.num_outputs = num_outputs or width
        for unit in range(core.units):
            view = ViewRequirement(
                f"state_out_{unit}", spaces.Box(-1, 1, (width,)), f"-{window}:-1"
            )
            self.view_requirements[f"state_in_{unit}"] = view

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        x, seen = self.linear_layer(input_dict["obs"].unflatten(0, (state[0].shape[0], -1))), []
        for unit, memory in enumerate(state[: len(self.attention_layers) // 2]):
            seen.append(x.flatten(0, 1))
            memory = memory.reshape(x.shape[0], -1, x.shape[-1])
            x = self.attention_layers[2 * unit + 1](self.attention_layers[2 * unit](x, memory))
        if self.logits is not None:
            x, self._value_out = self.logits(x), self.values_out(x)
        return x.flatten(0, 1), seen

    def value_function(self) -> Tensor:
        if self._value_out is None:
            raise NotImplementedError("A GTrXLNet without `num_outputs` has no values.")
        return self._value_out.reshape(-1)


class _Wrapper(PortedModule):
    """The next base gives the features, through `_wrapped_forward`."""

    _past: Past

    def _take_past(self, past: Past) -> None:
        self._past, self.action_dim = past, int(spaces.flatdim(self.action_space))
        self.action_space_struct = get_base_struct_from_space(self.action_space)
        self.view_requirements.update(past.views)
        self.num_outputs = (self.num_outputs or math.prod(self.obs_space.shape)) + past.width

    def _add_heads(self, width: int, num_outputs: Any) -> None:
        self.num_outputs = num_outputs
        self._logits_branch, self._value_branch = SlimFC(width, num_outputs), SlimFC(width, 1)
        self._features: Any = None

    def _inputs(self, input_dict: Batch) -> Tensor:
        return self._past.joined(self._wrapped_forward(input_dict, [], None)[0], input_dict)

    def value_function(self) -> Tensor:
        return self._value_branch(self._features).reshape(-1)


class LSTMWrapper(_Wrapper, PortedRecurrentModule):
    """Adds an LSTM after another model, as `use_lstm` did."""

    _stands_for = "use_lstm"

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
    ) -> None:
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, None, model_config, name)
        self._take_past(past := LSTMMemory.past_of(action_space, model_config))
        self.use_prev_action, self.use_prev_reward = (
            bool(past.past_actions),
            bool(past.past_rewards),
        )
        self.cell_size = model_config["lstm_cell_size"]
        self.lstm = nn.LSTM(self.num_outputs, self.cell_size, batch_first=not self.time_major)
        self._add_heads(self.cell_size, num_outputs)

    def initial_state_list(self) -> list[Any]:
        return [torch.zeros(self.cell_size) for _ in "hc"]

    def forward(self, input_dict: Any, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        input_dict["obs_flat"] = self._inputs(input_dict)
        return super().forward(input_dict, state, seq_lens)

    def forward_rnn(self, inputs: Tensor, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        self._features, (h, c) = self.lstm(inputs, (state[0][None], state[1][None]))
        return self._logits_branch(self._features), [h[0], c[0]]


class AttentionWrapper(_Wrapper):
    """Adds a `GTrXLNet` after another model, as `use_attention` did."""

    _stands_for = "use_attention"

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
    ) -> None:
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, None, model_config, name)
        self._take_past(past := Attention.past_of(action_space, model_config))
        self.use_n_prev_actions, self.use_n_prev_rewards = past.past_actions, past.past_rewards
        self.attention_dim = model_config["attention_dim"]
        inputs = spaces.Box(-math.inf, math.inf, (self.num_outputs,))
        sizes = {size: model_config[_key_of(size)] for size in _SIZES}
        self.gtrxl = GTrXLNet(inputs, action_space, None, model_config, "gtrxl", **sizes)
        self.view_requirements.update(self.gtrxl.view_requirements | self.view_requirements)
        self._add_heads(self.attention_dim, num_outputs)

    def initial_state_list(self) -> list[Any]:
        return [torch.zeros(self.attention_dim) for _ in range(self.gtrxl.num_transformer_units)]

    def forward(self, input_dict: Any, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        input_dict["obs"] = input_dict["obs_flat"] = self._inputs(input_dict)
        self._features, state = self.gtrxl(input_dict, state, seq_lens)
        return self._logits_branch(self._features), state


def wrap_if_needed(model_cls: type, model_interface: type | None) -> type:
    """A class with both as its bases, unless the first inherits from the second."""
    if model_interface is None or issubclass(model_cls, model_interface):
        return model_cls
    name = f"{model_cls.__name__}_as_{model_interface.__name__}"
    return type(name, (model_interface, model_cls), {})
