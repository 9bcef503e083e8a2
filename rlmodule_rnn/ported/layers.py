"""Layers and helpers with the signatures, attribute names and initialisation of the old ones."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence, Sized
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Array

Initializer = Callable[[Tensor], Any]
#: A name, a class, or None for no activation.
Activation = str | Callable[[], nn.Module] | None
#: One size for both axes, or one for each.
Size = int | Sequence[int]

_ACTIVATIONS = {
    "elu": nn.ELU,
    "linear": None,
    "relu": nn.ReLU,
    "silu": nn.SiLU,
    "softmax": nn.Softmax,
    "swish": nn.SiLU,
    "tanh": nn.Tanh,
}

# Image side -> (channels, kernel side, stride) of each layer.
_DEFAULT_FILTERS = {
    96: [(16, 8, 4), (32, 4, 2), (256, 11, 2)],
    84: [(16, 8, 4), (32, 4, 2), (256, 11, 1)],
    64: [(16, 4, 2), (32, 4, 2), (64, 4, 2), (128, 4, 2)],
    42: [(16, 4, 2), (32, 4, 2), (256, 11, 1)],
    10: [(16, 5, 2), (32, 5, 2)],
}


def get_activation_fn(name: Activation = None, framework: str = "torch") -> Any:
    """The activation's class, or None for no activation."""
    if name is None or callable(name):
        return name
    if name.lower() in _ACTIVATIONS:
        return _ACTIVATIONS[name.lower()]
    if not hasattr(nn, name):
        raise ValueError(
            f"Unknown activation {name!r}. Use one of {sorted(_ACTIVATIONS)} or the name of a "
            "class in torch.nn."
        )
    return getattr(nn, name)


def get_filter_config(shape: Sequence[int]) -> list[list[Any]]:
    """The default `conv_filters` for a square image of a known size."""
    for side, layers in _DEFAULT_FILTERS.items():
        if len(shape) in (2, 3) and (side, side) in (tuple(shape[:2]), tuple(shape[1:])):
            return [[channels, [kernel, kernel], stride] for channels, kernel, stride in layers]
    raise ValueError(
        f"There are no default filters for images of shape {tuple(shape)}, only for squares of "
        f"side {sorted(_DEFAULT_FILTERS)}. Set `conv_filters` in the model config."
    )


def normc_initializer(std: float = 1.0) -> Initializer:
    """Random weights, scaled so that their norm along axis 1 is `std`."""

    def initialize(weight: Tensor) -> None:
        with torch.no_grad():
            weight.normal_()
            weight.mul_(std / weight.square().sum(1, keepdim=True).sqrt())

    return initialize


def _pair(value: Size) -> tuple[int, int]:
    first, second = (value, value) if isinstance(value, (int, float)) else value
    return int(first), int(second)


def same_padding(
    in_size: Sequence[int], filter_size: Size, stride_size: Size
) -> tuple[tuple[int, int, int, int], tuple[int, int]]:
    """TensorFlow's "same" padding as (left, right, top, bottom), and the output's size."""
    outputs, pads = [], []
    for size, kernel, stride in zip(in_size, _pair(filter_size), _pair(stride_size), strict=True):
        outputs.append(math.ceil(size / stride))
        total = int((outputs[-1] - 1) * stride + kernel - size)
        pads.append((total // 2, total - total // 2))
    return (*pads[1], *pads[0]), (outputs[0], outputs[1])


def add_time_dimension(
    padded_inputs: Array,
    seq_lens: Sized | None = None,
    framework: str = "torch",
    time_major: bool = False,
    *,
    max_seq_len: int | None = None,
) -> Tensor:
    """Unfold `[B*T, ...]` to `[B, T, ...]`. Ray 1.x said `max_seq_len`, others `seq_lens`."""
    rows = torch.as_tensor(padded_inputs)
    if max_seq_len is None:
        if seq_lens is None:
            raise ValueError(
                "`add_time_dimension` needs `seq_lens`, which only a model with state receives. "
                "Return that state from `initial_state_list`."
            )
        max_seq_len = len(rows) // len(seq_lens)
    unfolded = rows.unflatten(0, (len(rows) // int(max_seq_len), int(max_seq_len)))
    return unfolded.transpose(0, 1) if time_major else unfolded


def flatten(obs: Tensor, framework: str = "torch") -> Tensor:
    """Merge every axis after the first."""
    return obs.flatten(1)


class _LayerWithActivation(nn.Module):
    def __init__(self, layers: list[nn.Module], activation_fn: Activation) -> None:
        super().__init__()
        activation = get_activation_fn(activation_fn)
        self._model = nn.Sequential(*layers, *([activation()] if activation else []))

    def forward(self, x: Tensor) -> Tensor:
        return self._model(x)


class SlimFC(_LayerWithActivation):
    """A linear layer, at `_model[0]`, and its activation."""

    def __init__(
        self,
        in_size: int,
        out_size: int,
        initializer: Initializer | None = None,
        activation_fn: Activation = None,
        use_bias: bool = True,
        bias_init: float = 0.0,
    ) -> None:
        linear = nn.Linear(in_size, out_size, bias=use_bias)
        (initializer or nn.init.xavier_uniform_)(linear.weight)
        if use_bias:
            nn.init.constant_(linear.bias, bias_init)
        super().__init__([linear], activation_fn)


class SlimConv2d(_LayerWithActivation):
    """Zero padding if any, a convolution and its activation, in `_model`."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel: Any,
        stride: Any,
        padding: Any,
        initializer: Any = "default",
        activation_fn: Activation = "default",
        bias_init: float = 0,
    ) -> None:
        conv = nn.Conv2d(in_channels, out_channels, kernel, stride)
        if initializer:
            (nn.init.xavier_uniform_ if initializer == "default" else initializer)(conv.weight)
        assert conv.bias is not None
        nn.init.constant_(conv.bias, bias_init)
        layers: list[nn.Module] = [nn.ZeroPad2d(padding), conv] if padding else [conv]
        super().__init__(layers, "relu" if activation_fn == "default" else activation_fn)


class NoisyLayer(nn.Module):
    """A linear layer with factorised noise, drawn anew at each call, in eval mode too."""

    is_noisy = True

    def __init__(
        self, in_size: int, out_size: int, sigma0: float, activation: Activation = "relu"
    ) -> None:
        super().__init__()
        self.in_size, self.out_size, self.sigma0 = in_size, out_size, sigma0
        kind = get_activation_fn(activation)
        self.activation = kind() if kind else None
        bound, shape = in_size**-0.5, (in_size, out_size)
        self.sigma_w = nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
        self.sigma_b = nn.Parameter(torch.full((out_size,), sigma0 * bound))
        self.w = nn.Parameter(torch.full(shape, 6 / math.sqrt(in_size + out_size)))
        self.b = nn.Parameter(torch.zeros(out_size))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs = self._with_noise(inputs) if self.is_noisy else inputs @ self.w + self.b
        return self.activation(outputs) if self.activation else outputs

    def _with_noise(self, inputs: Tensor) -> Tensor:
        draws = [torch.randn(size).to(inputs.device) for size in (self.in_size, self.out_size)]
        before, after = (x.sign() * x.abs().sqrt() for x in draws)
        weight = self.w + self.sigma_w * torch.outer(before, after)
        return inputs @ weight + self.b + self.sigma_b * after


@contextmanager
def without_noise(module: nn.Module) -> Iterator[None]:
    """Makes the module's noisy layers use their mean weights, as an export must."""
    layers = [layer for layer in module.modules() if isinstance(layer, NoisyLayer)]
    try:
        for layer in layers:
            layer.is_noisy = False
        yield
    finally:
        for layer in layers:
            layer.is_noisy = True


class AppendBiasLayer(nn.Module):
    """Appends a learned log-std that does not depend on the input."""

    def __init__(self, num_bias_vars: int) -> None:
        super().__init__()
        self.log_std = nn.Parameter(torch.zeros(num_bias_vars))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x, self.log_std.expand(x.shape[0], -1)], dim=1)


class Reshape(nn.Module):
    """Views its input in a fixed shape."""

    def __init__(self, shape: Sequence[int]) -> None:
        super().__init__()
        self.shape = shape

    def forward(self, x: Tensor) -> Tensor:
        return x.view(*self.shape)
