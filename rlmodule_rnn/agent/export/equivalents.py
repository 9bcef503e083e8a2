"""Operations that the tracer cannot write, in terms of ones that it can."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _index_add_(target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    shape = [1] * source.ndim
    shape[dim] = -1
    return target.scatter_add_(dim, index.reshape(shape).expand_as(source), source)


def _unflatten(x: Tensor, dim: int, sizes: Any) -> Tensor:
    """The tracer's own loses the shape, after which sizes are fixed at what they were."""
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _with_tensors(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, other: method(x, torch.as_tensor(other))


_EQUIVALENTS: dict[Any, Callable[..., Tensor]] = {
    Tensor.index_add_: _index_add_,
    Tensor.unflatten: _unflatten,
    Tensor.__or__: _with_tensors(Tensor.__or__),
    Tensor.__and__: _with_tensors(Tensor.__and__),
}


class Equivalents(TorchFunctionMode):
    """Any such mode also turns off the fused kernel of `nn.MultiheadAttention`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        return func(*args, **kwargs) if kwargs else _EQUIVALENTS.get(func, func)(*args)


def register_operators(opset: int) -> None:
    """ONNX has these, but the tracer does not know it."""
    for name in ("Asinh", "Acosh", "Atanh", "Sinh", "Cosh"):
        torch.onnx.register_custom_op_symbolic(f"aten::{name.lower()}", _operator(name), opset)


def _operator(name: str) -> Callable[[Any, Any], Any]:
    return lambda graph, x: graph.op(name, x)
