"""The layers after the core."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import leaf_spaces
from rlmodule_rnn.layers.distributions import head_for

_LOG_STD_LIMIT = 20.0
# Far above the value that a mask writes, so a legal action always beats an illegal one.
LOGIT_LIMIT = 1e30


class HeadShape(NamedTuple):
    inputs: int
    hiddens: Sequence[int]
    activation: type[nn.Module]

    def build(self, outputs: int, more_inputs: int = 0) -> nn.Sequential:
        widths = [int(n) for n in (self.inputs + more_inputs, *self.hiddens)]
        layers = nn.Sequential()
        for n_in, n_out in pairwise(widths):
            layers.extend([nn.Linear(n_in, n_out), self.activation()])
        last = nn.Linear(widths[-1], outputs)
        nn.init.zeros_(last.bias)
        return layers.append(last)


class Head(nn.Module):
    """Its outputs are float32, whatever the module's precision."""

    layers: nn.Sequential

    @property
    def dtype(self) -> torch.dtype:
        first: Any = next(iter(self.layers))
        return first.weight.dtype

    def of(self, features: Tensor, obs: Nest) -> Tensor:
        """Its outputs, for a caller who does not know whether it reads the observation."""
        return self(features)


class QHead(Head):
    """One value for each action."""

    def __init__(self, actions: int, shape: HeadShape, dueling: bool) -> None:
        super().__init__()
        self.layers = shape.build(actions)
        self.state_value = shape.build(1) if dueling else None

    def forward(self, features: Tensor) -> Tensor:
        q = self.layers(features).float()
        if self.state_value is None:
            return q
        return self.state_value(features).float() + q - q.mean(-1, keepdim=True)


class ActionValueHead(Head):
    """The value of a continuous action. The core never sees it, so others are cheap to try."""

    def __init__(self, action_size: int, shape: HeadShape) -> None:
        super().__init__()
        if not shape.hiddens:
            raise ValueError(
                "A Q function without a hidden layer is linear in the action, so the best one is "
                "always at a bound. Give `head_fcnet_hiddens` at least one width."
            )
        self.layers = shape.build(1, more_inputs=action_size)

    def forward(self, features: Tensor, action: Tensor) -> Tensor:
        return self.layers(torch.cat([features, action.to(features.dtype)], -1)).float()[..., 0]


class PolicyHead(Head):
    """The inputs of the action distribution."""

    is_log_std: Tensor
    order: Tensor

    def __init__(self, action_space: spaces.Space, shape: HeadShape, free_log_std: bool) -> None:
        super().__init__()
        flags: list[bool] = []
        for leaf in leaf_spaces(action_space):
            width = head_for(leaf).width
            if isinstance(leaf, spaces.Box) and not np.issubdtype(leaf.dtype, np.floating):
                raise ValueError(f"Describe the integer actions {leaf} by a MultiDiscrete space.")
            spreads = width // 2 if isinstance(leaf, spaces.Box) else 0
            flags += [False] * (width - spreads) + [True] * spreads
        self.has_log_std = any(flags)
        if free_log_std and not self.has_log_std:
            raise ValueError(f"`free_log_std` is for Box actions, and {action_space} has none.")
        free = sum(flags) if free_log_std else 0
        self.layers = shape.build(len(flags) - free)
        self.log_std = nn.Parameter(torch.zeros(free)) if free else None
        self.register_buffer("is_log_std", torch.tensor(flags), persistent=False)
        order = self.is_log_std.int().argsort(stable=True).argsort()
        self.register_buffer("order", order, persistent=False)

    @property
    def limits(self) -> Tensor:
        """How large each output may be."""
        return torch.where(self.is_log_std, _LOG_STD_LIMIT, LOGIT_LIMIT).float()

    def forward(self, features: Tensor) -> Tensor:
        outputs = self.layers(features).float()
        if self.log_std is not None:
            log_std = self.log_std.float().expand(*outputs.shape[:-1], -1)
            outputs = torch.cat([outputs, log_std], dim=-1)[..., self.order]
        if self.has_log_std:
            outputs = torch.where(
                self.is_log_std, outputs.clamp(-_LOG_STD_LIMIT, _LOG_STD_LIMIT), outputs
            )
        return outputs.clamp(-LOGIT_LIMIT, LOGIT_LIMIT)
