"""Torch's TorchScript exporter, which is deprecated from torch 2.9."""

from __future__ import annotations

import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rlmodule_rnn.agent.export.graphs import inner_names
from rlmodule_rnn.agent.export.interface import FlatStep

_OPSET = 17
#: ONNX has these, but the tracer does not know it.
_UNKNOWN_OPERATORS = ("Asinh", "Acosh", "Atanh", "Sinh", "Cosh")


def _index_add_(target: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    shape = [1] * source.ndim
    shape[dim] = -1
    return target.scatter_add_(dim, index.reshape(shape).expand_as(source), source)


def _unflatten(x: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """The tracer's own loses the shape, after which sizes are fixed at what they were."""
    dim %= x.ndim
    return x.reshape(*x.shape[:dim], *sizes, *x.shape[dim + 1 :])


def _with_tensors(method: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda x, other: method(x, torch.as_tensor(other))


#: Operations that the tracer cannot write, in terms of ones that it can.
_EQUIVALENTS: dict[Any, Callable[..., Tensor]] = {
    Tensor.index_add_: _index_add_,
    Tensor.unflatten: _unflatten,
    Tensor.__or__: _with_tensors(Tensor.__or__),
    Tensor.__and__: _with_tensors(Tensor.__and__),
}


class _Equivalents(TorchFunctionMode):
    """Any such mode also turns off the fused kernel of `nn.MultiheadAttention`."""

    def __torch_function__(
        self, func: Callable[..., Any], types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        return func(*args, **kwargs) if kwargs else _EQUIVALENTS.get(func, func)(*args)


class _Traceable(nn.Module):
    def __init__(self, flat: FlatStep) -> None:
        super().__init__()
        self.flat = flat

    def forward(self, *inputs: Tensor) -> Any:
        with _Equivalents():
            return self.flat(*inputs)


@contextmanager
def _stdout_dropped() -> Iterator[None]:
    """On failure the tracer prints the whole trace, from C++."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _operator(name: str) -> Callable[[Any, Any], Any]:
    return lambda graph, x: graph.op(name, x)


def exported(flat: FlatStep, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    options = inner_names(flat)
    axes = {name: {0: "batch"} for names in options.values() for name in names}
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), _stdout_dropped(), torch.no_grad():
        warnings.simplefilter("ignore")  # They are guesses, whereas the graph is run.
        for name in _UNKNOWN_OPERATORS:
            torch.onnx.register_custom_op_symbolic(f"aten::{name.lower()}", _operator(name), _OPSET)
        torch.onnx.export(
            _Traceable(flat).eval(),
            tuple(inputs),
            file,
            dynamic_axes=axes,
            opset_version=_OPSET,
            **options,
        )
    return onnx.load_from_string(file.getvalue())
