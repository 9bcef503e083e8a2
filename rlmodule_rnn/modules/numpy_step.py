"""A rollout step on the CPU in NumPy, which starts a small operation far sooner than torch does.

A kernel computes one step of a layer on `[B, ...]`, from the very memory of the layer's weights.
A layer that has no kernel, or that has hooks, runs in torch.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeGuard, TypeVar

import numpy as np
import torch
from gymnasium.spaces import MultiDiscrete
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from torch import Tensor, nn

from rlmodule_rnn._util.eager import has_hooks
from rlmodule_rnn._util.nests import Nest, map_leaves, with_precision
from rlmodule_rnn.cores import GRU, LRU, LSTM, lru
from rlmodule_rnn.layers.encoders import Encoder, Numbers, OneHot
from rlmodule_rnn.layers.heads import PolicyHead
from rlmodule_rnn.layers.masks import ILLEGAL, ActionMask
from rlmodule_rnn.layers.structured_heads import StructuredHead
from rlmodule_rnn.modules.trunk import Trunk

Layer = TypeVar("Layer", bound=nn.Module)
Array = np.ndarray
Kernel = Callable[[Array], Array]
#: Takes an input and the state, and returns both.
StatefulKernel = Callable[[Any, Any], tuple[Array, Any]]

#: Above this many multiplications NumPy's BLAS starts threads, which would compete with torch's.
_SMALL_PRODUCT = 1 << 18
#: With more, torch's quicker sigmoid makes up for its slower start.
_FEW_GATES = 4096
# Arrays, since NumPy takes as long to convert a float as to multiply by it.
_ZERO, _HALF, _ILLEGAL = (np.array(x, np.float32) for x in (0, 0.5, ILLEGAL))


def _is_plain(layer: nn.Module, kind: type[Layer]) -> TypeGuard[Layer]:
    return type(layer) is kind and not has_hooks(layer)


def _in_torch(layer: nn.Module, *more: object) -> Kernel:
    return lambda x: layer(torch.from_numpy(x), *more).numpy()


def _tensors(state: Nest) -> Any:
    return map_leaves(torch.from_numpy, state)


def _arrays(state: Nest) -> Any:
    return map_leaves(Tensor.numpy, with_precision(state, torch.float32))


def _affine(weight: Tensor, bias: Tensor) -> Kernel:
    matrix, offset = weight.detach().numpy(), bias.detach().numpy()[None]
    most_rows = _SMALL_PRODUCT // max(matrix.size, 1)

    def affine(x: Array) -> Array:
        if len(x) > most_rows:
            return nn.functional.linear(torch.from_numpy(x), weight, bias).numpy()
        y = matrix.dot(x.T).T  # BLAS is quicker with the larger operand as it is stored.
        y += offset
        return y

    return affine


def _layer_norm(width: int, epsilon: float) -> Kernel:
    mean, floor = np.full((width, 1), 1 / width, np.float32), np.array(epsilon, np.float32)

    def normalise(x: Array) -> Array:
        x = x - x.dot(mean)
        return x / np.sqrt((x * x).dot(mean) + floor)

    return normalise


def _chain(kernels: Sequence[Kernel], x: Array) -> Array:
    for kernel in kernels:
        x = kernel(x)
    return x


def _kernel(layer: nn.Module) -> Kernel:
    if _is_plain(layer, nn.Sequential):
        return partial(_chain, list(map(_kernel, layer)))
    if _is_plain(layer, nn.Linear) and layer.bias is not None:
        return _affine(layer.weight, layer.bias)
    if _is_plain(layer, nn.LayerNorm) and not layer.elementwise_affine:
        return _layer_norm(layer.normalized_shape[-1], layer.eps)
    if _is_plain(layer, nn.ReLU):
        return partial(np.maximum, _ZERO)
    return np.tanh if _is_plain(layer, nn.Tanh) else _in_torch(layer)


def _sigmoid(x: Array) -> Array:
    if x.size > _FEW_GATES:
        return torch.from_numpy(x).sigmoid().numpy()
    # In this form it cannot overflow.
    y = np.tanh(x * _HALF)
    y *= _HALF
    y += _HALF
    return y


def _lstm_cell(from_x: Array, from_h: Array, h: Array, c: Array) -> tuple[Array, ...]:
    size, sums = h.shape[1], from_x + from_h
    gates = _sigmoid(sums)
    c = gates[:, size : 2 * size] * c + gates[:, :size] * np.tanh(sums[:, 2 * size : 3 * size])
    return gates[:, 3 * size :] * np.tanh(c), c


def _gru_cell(from_x: Array, from_h: Array, h: Array) -> tuple[Array, ...]:
    size = h.shape[1]
    gates = _sigmoid(from_x[:, : 2 * size] + from_h[:, : 2 * size])
    candidate = np.tanh(from_x[:, 2 * size :] + gates[:, :size] * from_h[:, 2 * size :])
    return (candidate + gates[:, size:] * (h - candidate),)


#: Core -> torch's layer in it, that layer's cell, and the keys of the cell's state.
_CELLS: dict[type, tuple[type, Callable[..., tuple[Array, ...]], str]] = {
    LSTM: (nn.LSTM, _lstm_cell, "hc"),
    GRU: (nn.GRU, _gru_cell, "h"),
}


def _lru_layer(layer: Any) -> Callable[[Array, Array], tuple[Array, Array]]:
    from_input, read, (units, _, size, _) = (
        _kernel(layer.from_input),
        _kernel(layer.read),
        layer.sizes,
    )
    normalise = _layer_norm(2 * units, 1e-5)
    log_rate, phase = layer.log_rate.detach().numpy(), layer.phase.detach().numpy()

    def step(x: Array, h: Array) -> tuple[Array, Array]:
        x, radius = np.ascontiguousarray(from_input(x)), np.exp(-np.exp(log_rate))
        turn = radius * np.exp(np.complex64(1j * lru.PHASE_UNIT) * phase)
        new = np.ascontiguousarray(h).view(np.complex64)[..., 0] * turn
        gain = np.sqrt(np.float32(1 + 1e-6) - radius * radius)
        new.real += x[:, :units] * _sigmoid(x[:, units : 2 * units]) * gain
        flat = new.view(np.float32)
        y = read(normalise(flat)) * (np.tanh(x[:, -size:] * _HALF) + 1) + x[:, 2 * units : -size]
        return np.maximum(y, y * np.float32(0.01)), flat.reshape(len(x), units, 2)

    return step


def _lru_kernel(core: LRU) -> StatefulKernel:
    layers = list(map(_lru_layer, core.layers))

    def step(x: Array, state: Mapping[str, Array]) -> tuple[Array, Any]:
        after = []
        for i, layer in enumerate(layers):
            y, h = layer(x, state["h"][:, i])
            x = x + y if i else y
            after.append(h)
        return x, {"h": np.stack(after, 1)}

    return step


def _core_kernel(trunk: Trunk) -> StatefulKernel:
    def in_torch(x: Array, state: Nest) -> tuple[Array, Any]:
        y, state = trunk.remember(torch.from_numpy(x[:, None]), _tensors(state), torch.float32)
        return y.numpy()[:, 0], _arrays(state)

    core = trunk.core
    if _is_plain(core, LRU) and all(_is_plain(x, lru.Layer) for x in core.layers):
        return _lru_kernel(core)
    if type(core) not in _CELLS or has_hooks(core):
        return in_torch
    (kind, cell, keys), rnn = _CELLS[type(core)], core.rnn
    if not _is_plain(rnn, kind) or not rnn.bias or rnn.bidirectional or rnn.dropout:
        return in_torch
    layers = [(_affine(w[0], w[2]), _affine(w[1], w[3])) for w in rnn.all_weights]

    def step(x: Array, state: Mapping[str, Array]) -> tuple[Array, Any]:
        before, after = [state[key] for key in keys], []
        if len(before[0]) != len(x):  # NumPy would broadcast what torch refuses.
            return in_torch(x, state)
        for i, (of_x, of_h) in enumerate(layers):
            own = [part[:, i] for part in before]
            after.append(cell(of_x(x), of_h(own[0]), *own))
            x = after[-1][0]
        if len(after) == 1:
            parts = [part[:, None] for part in after[0]]
        else:
            parts = [np.stack(by_layer, 1) for by_layer in zip(*after, strict=True)]
        return x, dict(zip(keys, parts, strict=True))

    return step


def _leaf_kernel(part: nn.Module) -> Kernel:
    if _is_plain(part, Numbers) and part.size == part.count:
        return lambda x: np.arcsinh(x.astype(np.float32, copy=False).reshape(len(x), part.count))
    if _is_plain(part, OneHot) and part.space.shape == ():
        values = np.arange(part.size) + np.asarray(part.space.start)
        return lambda x: (x[:, None] == values).astype(np.float32)
    if (
        _is_plain(part, OneHot)
        and isinstance(part.space, MultiDiscrete)
        and part.space.nvec.ndim == 1
    ):
        sizes, starts = part.space.nvec.tolist(), part.space.start.tolist()
        owners = np.repeat(np.arange(len(sizes)), sizes)
        values = np.concatenate([np.arange(n) + x for n, x in zip(sizes, starts, strict=True)])
        return lambda x: (x[:, owners] == values).astype(np.float32)
    return _in_torch(part, torch.float32)


def _trunk_kernel(trunk: Trunk) -> StatefulKernel:
    def in_torch(values: Sequence[Array], state: Nest) -> tuple[Array, Any]:
        y, state = trunk(list(map(torch.from_numpy, values)), _tensors(state), torch.float32)
        return y.numpy(), _arrays(state)

    encoder = trunk.encoder
    if not (_is_plain(trunk, Trunk) and _is_plain(encoder, Encoder)) or max(encoder.counts) > 1:
        return in_torch
    leaves, gain = list(map(_leaf_kernel, encoder.parts)), encoder.gain
    dense, core = _kernel(encoder.dense), _core_kernel(trunk)

    def step(values: Sequence[Array], state: Mapping[str, Array]) -> tuple[Array, Any]:
        if len(leaves) == 1:
            x = leaves[0](values[0])
        else:
            x = np.concatenate([leaf(x) for leaf, x in zip(leaves, values, strict=True)], 1)
        return core(dense(x * gain if gain < 1 else x), state)

    return step


def _head_kernel(head: nn.Module) -> Kernel:
    if not _is_plain(head, PolicyHead):
        return _in_torch(head)
    layers, order, limits = _kernel(head.layers), head.order.numpy(), head.limits.numpy()
    lowest, free = -limits, None if head.log_std is None else head.log_std.detach().numpy()[None]

    def outputs(features: Array) -> Array:
        y = layers(features)
        if free is not None:
            y = np.concatenate([y, free.repeat(len(y), 0)], 1)[:, order]
        return np.minimum(np.maximum(y, lowest), limits)

    return outputs


def _mask_kernel(layer: ActionMask) -> Callable[[Array, Any], Array]:
    """It takes logits and the mask's tensors, with or without a time axis."""
    is_one_choice = _is_plain(layer, ActionMask) and layer.choices == 1

    def masked(logits: Array, mask: Nest) -> Array:
        if is_one_choice and isinstance(mask, Tensor):
            values = mask.numpy().reshape(len(logits), -1)
            legal = values.astype(bool)
            # The layer itself says what is wrong with any other mask.
            if values.shape == logits.shape and not np.count_nonzero(values != legal):
                has_choice = np.logical_or.reduce(legal, 1, keepdims=True)
                return np.where(has_choice > legal, _ILLEGAL, logits)
        return _in_torch(layer, map_leaves(lambda x: x.reshape(len(logits), -1), mask))(logits)

    return masked


class NumpyStep:
    def __init__(self, module: RLModule) -> None:
        self.layout, self.mask_key = module.state_layout, module.inputs.mask_key
        self.trunks = {
            name: (_trunk_kernel(trunk), trunk.count)
            for name, trunk in module.running_trunks().items()
        }
        self.head = _head_kernel(module.acting_head)
        self.mask = module.mask and _mask_kernel(module.mask)

    @classmethod
    def for_module(cls, module: nn.Module) -> NumpyStep | None:
        """None for a head that reads the observation, or weights not all float32 on the CPU."""
        weights = list(module.parameters())
        fits = all(
            type(w) is nn.Parameter and w.is_cpu and w.dtype is torch.float32 for w in weights
        )
        return cls(module) if fits and not isinstance(module.acting_head, StructuredHead) else None

    def __call__(
        self, batch: Mapping[str, Any], values: list[Tensor], has_time: bool
    ) -> dict[str, Any]:
        arrays = [x.numpy()[:, 0] if has_time else x.numpy() for x in values]
        states, features = {}, []
        if self.layout:
            states = self.layout.unpack({k: _array(x) for k, x in batch[Columns.STATE_IN].items()})
        for name, (trunk, count) in self.trunks.items():
            y, states[name] = trunk(arrays[:count], states.get(name, {}))
            features.append(y)
        logits = self.head(features[0])
        if self.mask:
            logits = self.mask(logits, batch[Columns.OBS][self.mask_key])
        outputs: dict[str, Any] = {
            Columns.ACTION_DIST_INPUTS: _tensor(logits[:, None] if has_time else logits)
        }
        if self.layout:
            outputs[Columns.STATE_OUT] = {
                k: _tensor(x) for k, x in self.layout.pack(states).items()
            }
        return outputs


def _tensor(x: np.ndarray) -> Tensor:
    return torch.from_numpy(np.ascontiguousarray(x))  # Products come out in column order.


def _array(x: Tensor) -> np.ndarray:
    return (x if x.dtype is torch.float32 or not x.is_floating_point() else x.float()).numpy()
