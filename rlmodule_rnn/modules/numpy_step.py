"""One step of the library's layers in NumPy, which starts a small operation far sooner than torch.

Each function here is the twin of a layer's `forward`, on `[B, ...]`, and reads the layer's weights
in place. A layer that has no twin, or that has hooks, runs in torch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rlmodule_rnn.cores import GRU, LSTM
from rlmodule_rnn.encoders import Encoder, Numbers, OneHot
from rlmodule_rnn.masks import ILLEGAL, ActionMask
from rlmodule_rnn.modules.heads import LOGIT_LIMIT, PolicyHead
from rlmodule_rnn.modules.trunk import Trunk
from rlmodule_rnn.nests import map_leaves

Array = np.ndarray
#: Above this many multiplications NumPy's BLAS starts threads, which would compete with torch's.
_SMALL_PRODUCT = 1 << 18


def _has_hooks(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks) or "forward" in vars(layer)


def _is_plain(layer: nn.Module, kind: type) -> bool:
    return type(layer) is kind and not _has_hooks(layer)


def _in_torch(layer: nn.Module, x: Array, *more: Any) -> Array:
    return layer(torch.from_numpy(x), *more).numpy()


def _affine(x: Array, weight: Tensor, bias: Tensor) -> Array:
    matrix = weight.numpy()
    if len(x) * matrix.size > _SMALL_PRODUCT:
        return nn.functional.linear(torch.from_numpy(x), weight, bias).numpy()
    result = np.dot(x, matrix.T)
    result += bias.numpy()
    return result


def _linear(layer: Any, x: Array) -> Array:
    bias = layer.bias
    return _in_torch(layer, x) if bias is None else _affine(x, layer.weight, bias)


def _layer_norm(layer: Any, x: Array) -> Array:
    if layer.elementwise_affine:
        return _in_torch(layer, x)
    share = 1 / x.shape[1]
    x = x - np.add.reduce(x, 1, keepdims=True) * share
    return x / np.sqrt(np.add.reduce(x * x, 1, keepdims=True) * share + layer.eps)


def _sequence(layers: Any, x: Array) -> Array:
    for layer in layers:
        x = _run(layer, x)
    return x


_TWINS: dict[type, Callable[[Any, Array], Array]] = {
    nn.Linear: _linear,
    nn.LayerNorm: _layer_norm,
    nn.Sequential: _sequence,
    nn.Tanh: lambda _, x: np.tanh(x),
    nn.ReLU: lambda _, x: np.maximum(x, 0),
}


def _run(layer: nn.Module, x: Array) -> Array:
    twin = _TWINS.get(type(layer))
    return _in_torch(layer, x) if twin is None or _has_hooks(layer) else twin(layer, x)


def _sigmoid(x: Array) -> Array:
    # In this form it cannot overflow.
    y = np.tanh(x * 0.5)
    y *= 0.5
    y += 0.5
    return y


def _lstm_cell(weights: Sequence[Tensor], x: Array, h: Array, c: Array) -> tuple[Array, ...]:
    size = h.shape[1]
    sums = _affine(x, weights[0], weights[2])
    sums += _affine(h, weights[1], weights[3])
    gates = _sigmoid(sums)
    c = gates[:, size : 2 * size] * c + gates[:, :size] * np.tanh(sums[:, 2 * size : 3 * size])
    return gates[:, 3 * size :] * np.tanh(c), c


def _gru_cell(weights: Sequence[Tensor], x: Array, h: Array) -> tuple[Array, ...]:
    size = h.shape[1]
    of_x, of_h = _affine(x, weights[0], weights[2]), _affine(h, weights[1], weights[3])
    gates = _sigmoid(of_x[:, : 2 * size] + of_h[:, : 2 * size])
    candidate = np.tanh(of_x[:, 2 * size :] + gates[:, :size] * of_h[:, 2 * size :])
    return (candidate + gates[:, size:] * (h - candidate),)


#: Core -> torch's layer in it, that layer's cell, and the keys of the cell's state.
_CELLS: dict[type, tuple[type, Callable[..., tuple[Array, ...]], str]] = {
    LSTM: (nn.LSTM, _lstm_cell, "hc"),
    GRU: (nn.GRU, _gru_cell, "h"),
}


def _core(core: Any, x: Array, state: Any) -> tuple[Array, Any] | None:
    if type(core) not in _CELLS:
        return None
    (kind, cell, keys), rnn = _CELLS[type(core)], core.rnn
    shape = (len(x), rnn.num_layers, rnn.hidden_size)
    if _has_hooks(core) or not _is_plain(rnn, kind) or any(state[k].shape != shape for k in keys):
        return None
    before = [np.asarray(state[key].numpy(), np.float32) for key in keys]
    after = [np.empty(shape, np.float32) for _ in keys]
    for i, weights in enumerate(rnn.all_weights):
        new = cell(weights, x, *[part[:, i] for part in before])
        for part, value in zip(after, new, strict=True):
            part[:, i] = value
        x = new[0]
    return x, dict(zip(keys, map(torch.from_numpy, after), strict=True))


def _leaf(part: Any, x: Array) -> Array:
    if _is_plain(part, Numbers) and part.size == part.count:
        return np.arcsinh(x.reshape(len(x), part.count), dtype=np.float32, casting="unsafe")
    if _is_plain(part, OneHot) and x.ndim == 1:
        start = int(part.space.start)
        return (x[:, None] == np.arange(start, start + part.size)).astype(np.float32)
    return _in_torch(part, x, torch.float32)


def run_trunk(trunk: Trunk, values: Sequence[Array], state: Any) -> tuple[Array, Any]:
    encoder = trunk.encoder
    if not (_is_plain(trunk, Trunk) and _is_plain(encoder, Encoder)):
        y, state = trunk([torch.from_numpy(x) for x in values], state, torch.float32)
        return y.numpy(), state
    parts = [_leaf(part, x) for part, x in zip(encoder.parts, values, strict=True)]
    x = np.concatenate(parts, 1) if len(parts) > 1 else parts[0]
    x = _run(encoder.dense, x * encoder.gain if encoder.gain < 1 else x)
    if result := _core(trunk.core, x, state):
        return result
    y, state = trunk.remember(torch.from_numpy(x[:, None]), state, torch.float32)
    return y.numpy()[:, 0], state


def run_head(head: PolicyHead, features: Array) -> Array:
    if not _is_plain(head, PolicyHead) or head.has_log_std:
        return _in_torch(head, features)
    return np.minimum(np.maximum(_run(head.layers, features), -LOGIT_LIMIT), LOGIT_LIMIT)


def run_mask(layer: ActionMask, logits: Array, mask: Any) -> Array:
    """`mask` holds tensors, with or without a time axis."""
    if _is_plain(layer, ActionMask) and layer.choices == 1 and isinstance(mask, Tensor):
        values = mask.numpy().reshape(len(logits), -1)
        legal = values != 0
        # The layer itself says what is wrong with any other mask.
        if values.shape == logits.shape and (values == legal).all():
            return np.where(legal.any(1, keepdims=True) > legal, np.float32(ILLEGAL), logits)
    return _in_torch(layer, logits, map_leaves(lambda x: x.reshape(len(logits), -1), mask))
