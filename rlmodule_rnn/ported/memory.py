"""The layers that the old stack put on top of a model for `use_lstm` and `use_attention`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._old_stack.switches import RAW_ACTIONS, is_in_force
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import CATEGORICAL, NESTED, category_counts, leaf_spaces, leaf_values
from rlmodule_rnn.modules.base import BaseModule, Batch
from rlmodule_rnn.ported.gtrxl import GatedTransformer
from rlmodule_rnn.ported.layers import SlimFC
from rlmodule_rnn.ported.views import SeqLens, State, ViewRequirement


def wrapper_for(config: Mapping[str, Any], cls: type) -> type[MemoryWrapper] | None:
    if config.get(getattr(cls, "_stands_for", "")):
        return None  # It inherits from that wrapper already.
    if config.get("use_lstm") and config.get("use_attention"):
        raise ValueError("Set only one of `use_lstm` and `use_attention`.")
    if config.get("use_lstm"):
        return LSTMMemory
    return Attention if config.get("use_attention") else None


@contextmanager
def explaining_missing_width(name: str) -> Iterator[None]:
    try:
        yield
    except TypeError as error:
        if "NoneType" not in str(error):
            raise
        raise ValueError(
            f"Under `use_lstm` or `use_attention`, {name} is built with `num_outputs=None`, as on "
            "the old stack, and it failed on that. Make it return features then, or remove the key."
        ) from error


class Past:
    """The earlier actions and rewards that go into the memory beside the features."""

    def __init__(
        self, space: spaces.Space, actions: int, rewards: int, config: Mapping[str, Any]
    ) -> None:
        if actions and isinstance(space, NESTED) and not is_in_force(RAW_ACTIONS, config):
            leaves = leaf_spaces(space)
            if not (config.get(RAW_ACTIONS) and all(isinstance(x, spaces.Box) for x in leaves)):
                raise ValueError(
                    "Previous Dict or Tuple actions need `_disable_action_flattening=True` on the "
                    "config itself, as they did on the old stack."
                )
            # With the key in `model` alone, the old wrappers took the joined Boxes for one.
            space = spaces.flatten_space(space)
        self.action_space, self.past_actions, self.past_rewards = space, actions, rewards
        self.width = rewards + actions * int(spaces.flatdim(space))
        self.views = {
            f"prev_{column}": ViewRequirement(column, shift=f"-{count}:-1")
            for column, count in (("actions", actions), ("rewards", rewards))
            if count
        }

    def joined(self, features: Tensor, input_dict: Batch) -> Tensor:
        parts, rows = [features], features.shape[0]
        if self.past_actions:
            parts.append(self._encoded(input_dict["prev_actions"], rows).reshape(rows, -1))
        if self.past_rewards:
            parts.append(input_dict["prev_rewards"].reshape(rows, -1))
        return torch.cat([part.float() for part in parts], dim=1)

    def _encoded(self, actions: Nest, rows: int) -> Tensor:
        """`[rows, steps, width]`. The old stack counted discrete actions from 0."""
        parts, space = [], self.action_space
        for leaf, x in zip(leaf_spaces(space), leaf_values(space, actions), strict=True):
            x = x.reshape(rows, self.past_actions, -1)
            if isinstance(leaf, CATEGORICAL):
                sizes = np.ravel(category_counts(leaf))
                parts += [nn.functional.one_hot(x[..., i].long(), n) for i, n in enumerate(sizes)]
            else:
                parts.append(x)
        return torch.cat([part.float() for part in parts], dim=2)


class MemoryWrapper(ABC):
    """Takes over a model that was built without `num_outputs`, and so returns features.

    The new layers become the model's own, under the names that old checkpoints have.
    """

    def __init__(self, model: BaseModule, num_outputs: Any, config: Mapping[str, Any]) -> None:
        name = type(model).__name__
        if model.initial_state_list():
            raise ValueError(
                f"{name} has state of its own, so it cannot go under `use_lstm` or "
                "`use_attention`. Remove that key."
            )
        self.model, self.features = model, torch.empty(0)
        self.past = self.past_of(model.action_space, config)
        self.feature_width = int(model.num_outputs or math.prod(model.obs_space.shape))
        width = self.add_core(self.feature_width + self.past.width, config)
        model._logits_branch = SlimFC(width, num_outputs)
        model._value_branch = SlimFC(width, 1)
        model.num_outputs = num_outputs
        model.view_requirements.update(self.past.views)
        model.forward, model.value_function = self.forward, self.value_function
        model.initial_state_list = self.initial_state

    @staticmethod
    @abstractmethod
    def past_of(space: spaces.Space, config: Mapping[str, Any]) -> Past: ...

    @abstractmethod
    def add_core(self, in_size: int, config: Mapping[str, Any]) -> int:
        """Give the model its memory layer, and return the width of that layer's output."""

    @abstractmethod
    def initial_state(self) -> list[Tensor]: ...

    @abstractmethod
    def run_core(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]: ...

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        features, _ = type(self.model).forward(self.model, input_dict, [], None)
        if features.shape[1:] != (self.feature_width,):
            raise ValueError(
                f"Under `use_lstm` or `use_attention`, {type(self.model).__name__} is built with "
                f"`num_outputs=None` and must set `self.num_outputs` to the width of its output. "
                f"It is {self.feature_width}, but the output has shape {tuple(features.shape)}."
            )
        inputs = self.past.joined(features, input_dict)
        outputs, state = self.run_core(inputs.unflatten(0, (state[0].shape[0], -1)), state)
        self.features = outputs.flatten(0, 1)
        return self.model._logits_branch(self.features), state

    def value_function(self) -> Tensor:
        return self.model._value_branch(self.features).squeeze(1)


class LSTMMemory(MemoryWrapper):
    @staticmethod
    def past_of(space: spaces.Space, config: Mapping[str, Any]) -> Past:
        if config.get("lstm_use_prev_action_reward") is True:
            raise ValueError(
                "Replace `lstm_use_prev_action_reward` with `lstm_use_prev_action` and "
                "`lstm_use_prev_reward`, as Ray 1.1 did."
            )
        actions, rewards = (int(bool(config[f"lstm_use_prev_{x}"])) for x in ("action", "reward"))
        return Past(space, actions, rewards, config)

    def add_core(self, in_size: int, config: Mapping[str, Any]) -> int:
        self.model.lstm = nn.LSTM(in_size, config["lstm_cell_size"], batch_first=True)
        return config["lstm_cell_size"]

    def initial_state(self) -> list[Tensor]:
        lstm = self.model.lstm
        return [lstm.weight_hh_l0.new_zeros(lstm.hidden_size) for _ in "hc"]

    def run_core(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        outputs, (h, c) = self.model.lstm(x, (state[0][None], state[1][None]))
        return outputs, [h[0], c[0]]


class Attention(MemoryWrapper):
    @staticmethod
    def past_of(space: spaces.Space, config: Mapping[str, Any]) -> Past:
        actions, rewards = (config[f"attention_use_n_prev_{x}"] for x in ("actions", "rewards"))
        return Past(space, actions, rewards, config)

    def add_core(self, in_size: int, config: Mapping[str, Any]) -> int:
        self.model.gtrxl = GatedTransformer(in_size, config)
        return config["attention_dim"]

    def initial_state(self) -> list[Tensor]:
        core = self.model.gtrxl
        return [torch.zeros(core.state_shape) for _ in range(core.units)]

    def run_core(self, x: Tensor, state: list[Tensor]) -> tuple[Tensor, list[Tensor]]:
        return self.model.gtrxl(x, state)
