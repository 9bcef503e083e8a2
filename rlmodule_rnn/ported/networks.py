"""The old stack's built-in networks, with its attribute names and `state_dict` keys."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import tree
from gymnasium import spaces
from gymnasium.spaces import Space
from ray.rllib.utils.spaces.space_utils import flatten_space
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import CATEGORICAL, one_hot
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.ported import q_heads
from rlmodule_rnn.ported.defaults import ModelConfig
from rlmodule_rnn.ported.layers import (
    Activation,
    AppendBiasLayer,
    SlimConv2d,
    SlimFC,
    get_filter_config,
    normc_initializer,
    same_padding,
)
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.ported.views import SeqLens, State


def _dense(widths: Sequence[int], activation: Activation) -> list[nn.Module]:
    return [SlimFC(a, b, normc_initializer(1.0), activation) for a, b in pairwise(widths)]


def _head(in_size: int, out_size: int) -> SlimFC:
    return SlimFC(in_size, out_size, normc_initializer(0.01))


class DQNTorchModel(PortedModule):
    """Builds DQN's heads, which take what a subclass's `forward` returns."""

    _builds_q_heads = True

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
        **options: Any,
    ) -> None:
        if refused := options.keys() - q_heads.KEYWORDS:
            raise TypeError(f"__init__() got an unexpected keyword argument {min(refused)!r}")
        nn.Module.__init__(self)
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        q_heads.add_heads(self, num_outputs, **options)

    def get_q_value_distributions(self, model_out: Tensor) -> tuple[Tensor, ...]:
        return q_heads.scores(self, model_out)

    def get_state_value(self, model_out: Tensor) -> Tensor:
        return self.get_submodule("value_module")(model_out)


class _Network(PortedModule):
    """Lets a model in the direct form use the network without relying on its last call."""

    def logits_and_embeddings(self, obs: Nest) -> tuple[Tensor, dict[str, Tensor]]:
        """For rows of preprocessed observations. `values_from` takes the embeddings."""
        logits, _ = self({"obs": obs}, [], None)
        kept = ("_features", "_last_flat_in", "_value_out")
        return logits, {key: x for key in kept if (x := vars(self).get(key)) is not None}

    def values_from(self, embeddings: Any) -> Tensor:
        if not isinstance(embeddings, dict):
            return super().values_from(embeddings)
        self.__dict__.update(embeddings)
        return self.value_function()


class FullyConnectedNetwork(_Network):
    """Dense layers on the flat observation. Without `num_outputs` it returns the last of them."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
    ) -> None:
        PortedModule.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        first = list(model_config.get("fcnet_hiddens", []))
        activation = model_config.get("fcnet_activation" if first else "post_fcnet_activation")
        widths = [math.prod(obs_space.shape), *first, *model_config.get("post_fcnet_hiddens", [])]
        self.vf_share_layers = model_config.get("vf_share_layers")
        self.free_log_std = model_config.get("free_log_std")
        if self.free_log_std:
            if num_outputs % 2:
                raise ValueError(f"`free_log_std` needs an even `num_outputs`, not {num_outputs}.")
            num_outputs //= 2

        headless = num_outputs and model_config.get("no_final_linear")
        trunk = [widths[0], *widths[1:-1], num_outputs] if headless else widths
        layers = _dense(trunk, activation)
        self._logits = _head(trunk[-1], num_outputs) if num_outputs and not headless else None
        if not num_outputs:
            self.num_outputs = trunk[-1]
        if self.free_log_std and self._logits:
            self._append_free_log_std = AppendBiasLayer(num_outputs)
        self._hidden_layers = nn.Sequential(*layers)
        self._value_branch_separate = (
            None if self.vf_share_layers else nn.Sequential(*_dense(widths, activation))
        )
        self._value_branch = _head(trunk[-1], 1)
        self._features: Any = None
        self._last_flat_in: Any = None

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        obs = input_dict["obs_flat"]
        self._last_flat_in = obs.float().reshape(obs.shape[0], -1)
        outputs = self._features = self._hidden_layers(self._last_flat_in)
        if self._logits:
            outputs = self._logits(outputs)
        return self._append_free_log_std(outputs) if self.free_log_std else outputs, state

    def value_function(self) -> Tensor:
        separate = self._value_branch_separate
        features = separate(self._last_flat_in) if separate else self._features
        return self._value_branch(features).squeeze(1)


def _convolutions(
    shape: Sequence[int], filters: Sequence[Any], activation: Activation
) -> list[nn.Module]:
    """Every layer but the last is padded, and the last must reduce the image to one pixel."""
    size, channels = tuple(shape[:2]), shape[2]
    layers: list[nn.Module] = []
    for number, (out_channels, kernel, stride) in enumerate(filters, start=1):
        padding, size = same_padding(size, kernel, stride)
        pad = padding if number < len(filters) else None
        layers.append(
            SlimConv2d(channels, out_channels, kernel, stride, pad, activation_fn=activation)
        )
        channels = out_channels
    return layers


class VisionNetwork(_Network):
    """Convolutions on channels-last images."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
    ) -> None:
        if not model_config.get("conv_filters"):
            model_config["conv_filters"] = get_filter_config(obs_space.shape)
        PortedModule.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        filters, activation = model_config["conv_filters"], model_config.get("conv_activation")
        hiddens = list(model_config.get("post_fcnet_hiddens", []))
        dense_activation = model_config.get("post_fcnet_activation")
        headless = num_outputs and model_config.get("no_final_linear")

        trunk = filters
        if headless and not hiddens:
            trunk = [*filters[:-1], [num_outputs, *filters[-1][1:]]]
        layers = _convolutions(obs_space.shape, trunk, activation)
        width = trunk[-1][0]
        self.last_layer_is_flattened = not num_outputs
        self._logits: nn.Module | None = None
        if not num_outputs:
            layers.append(nn.Flatten())
        elif headless and hiddens:
            layers += _dense([width, *hiddens[:-1], num_outputs], dense_activation)
            width = num_outputs
        elif hiddens:
            # The last hidden layer had no activation.
            widths = [width, *hiddens]
            layers += [nn.Flatten(), *_dense(widths[:-1], dense_activation)]
            layers += _dense(widths[-2:], None)
            (self._logits,) = _dense([hiddens[-1], num_outputs], None)
        elif not headless:
            self._logits = SlimConv2d(width, num_outputs, [1, 1], 1, (0,) * 4, activation_fn=None)
        self._convs = nn.Sequential(*layers)
        if num_outputs is None:
            self.num_outputs = self._convs(
                torch.zeros(obs_space.shape).permute(2, 0, 1)[None]
            ).shape[1]

        self._value_branch: Any = None
        self._value_branch_separate: Any = None
        if model_config.get("vf_share_layers"):
            self._value_branch = _head(width, 1)
        else:
            self._value_branch_separate = nn.Sequential(
                *_convolutions(obs_space.shape, filters, activation),
                SlimConv2d(filters[-1][0], 1, 1, 1, None, activation_fn=None),
            )
        self._features: Any = None

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        images = input_dict["obs"].float().permute(0, 3, 1, 2)
        outputs = self._convs(images)
        self._features = images if self._value_branch_separate else outputs
        if self._logits:
            outputs = self._logits(outputs)
        if outputs.shape[2:] not in ((), (1, 1)):
            raise ValueError(
                f"`conv_filters` leaves an image of {tuple(outputs.shape[2:])} pixels. Make the "
                "last kernel that much larger, so that one pixel remains."
            )
        return outputs.flatten(1), state

    def value_function(self) -> Tensor:
        if self._value_branch_separate:
            return self._value_branch_separate(self._features).flatten(1).squeeze(1)
        return self._value_branch(self._features.flatten(1)).squeeze(1)

    def _hidden_layers(self, obs: Tensor) -> Tensor:
        return self._convs(obs.permute(0, 3, 1, 2)).squeeze((2, 3))


class ComplexInputNetwork(_Network):
    """One network for each leaf of the observation, then dense layers on their concatenation."""

    def __init__(
        self,
        obs_space: Any,
        action_space: Space,
        num_outputs: Any,
        model_config: ModelConfig,
        name: str,
    ) -> None:
        self.original_space = getattr(obs_space, "original_space", obs_space)
        space = self.original_space
        PortedModule.__init__(self, space, action_space, num_outputs, model_config, name)
        self.flattened_input_space = flatten_space(space)
        self.cnns, self.one_hot, self.flatten = nn.ModuleDict(), nn.ModuleDict(), nn.ModuleDict()

        def dense(
            size: int, hiddens: Sequence[int], activation: Activation, name: str
        ) -> PortedModule:
            config = {"fcnet_hiddens": hiddens, "fcnet_activation": activation}
            return FullyConnectedNetwork(
                spaces.Box(-1, 1, (size,)), action_space, None, config, name
            )

        self._branches: list[PortedModule] = []
        for i, leaf in enumerate(self.flattened_input_space):
            branch: PortedModule
            if isinstance(leaf, spaces.Box) and len(leaf.shape) == 3:
                group, key = self.cnns, f"cnn_{i}"
                config = {k: model_config.get(k) for k in ("conv_filters", "conv_activation")}
                branch = VisionNetwork(leaf, action_space, None, config, key)
            else:
                kind = "one_hot" if isinstance(leaf, CATEGORICAL) else "flatten"
                group, key = getattr(self, kind), f"{kind}_{i}"
                activation = model_config.get("fcnet_activation")
                branch = dense(spaces.flatdim(leaf), model_config["fcnet_hiddens"], activation, key)
            # Old checkpoints hold each branch under both names.
            group[str(i)] = branch
            self.add_module(key, branch)
            self._branches.append(branch)

        width = sum(branch.num_outputs for branch in self._branches)
        self.post_fc_stack = dense(
            width,
            model_config.get("post_fcnet_hiddens", []),
            model_config.get("post_fcnet_activation", "relu"),
            "post_fc_stack",
        )
        self.logits_layer: Any = None
        self.value_layer: Any = None
        self._value_out: Any = None
        if num_outputs:
            self.logits_layer = _head(self.post_fc_stack.num_outputs, num_outputs)
            self.value_layer = _head(self.post_fc_stack.num_outputs, 1)
        elif model_config.get("use_lstm") or model_config.get("use_attention"):
            self.num_outputs = self.post_fc_stack.num_outputs
        else:
            self.num_outputs = width  # As on the old stack, although `post_fc_stack` may change it.

    def forward(self, input_dict: Batch, state: State, seq_lens: SeqLens) -> tuple[Tensor, State]:
        parts = []
        leaves = tree.flatten(input_dict["obs"])
        for i, (branch, x) in enumerate(zip(self._branches, leaves, strict=True)):
            if str(i) in self.one_hot and not x.is_floating_point():
                x = one_hot(self.flattened_input_space[i], x)
            parts.append(branch({"obs": x})[0])
        features, _ = self.post_fc_stack({"obs": torch.cat(parts, dim=1)})
        if self.logits_layer is None:
            return features, []
        self._value_out = self.value_layer(features).reshape(-1)
        return self.logits_layer(features), []

    def value_function(self) -> Tensor:
        return self._value_out
