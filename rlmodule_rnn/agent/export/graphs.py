"""Traces one row of a step, and makes a graph of it that takes any batch size."""

from __future__ import annotations

import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rlmodule_rnn.agent.export.interface import FlatStep

_OPSET = 17
#: Before the names inside the traced graph.
_INNER = "step/"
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


def candidates(
    flat: FlatStep, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Iterator[Any]:
    """The trace itself; then a loop over it, for code that fixes the batch size, as `len` does."""
    model = _trace(flat, inputs)
    step = onnx.GraphProto()
    step.CopyFrom(model.graph)

    def declared(prefix: str, rows: int | str) -> list[list[Any]]:
        sides = ((flat.input_names, inputs), (flat.output_names, outputs))
        return [
            [_declared(prefix + n, x, rows) for n, x in zip(*side, strict=True)] for side in sides
        ]

    def whole(nodes: list[Any], constants: Sequence[onnx.TensorProto]) -> Any:
        # Declared anew, since the tracer drops inputs that are not read.
        ins, outs = declared("", "batch")
        model.graph.CopyFrom(helper.make_graph(nodes, "step", ins, outs, constants))
        return model

    def each(operator: str, names: list[str], old: str, new: str, *more: str) -> list[Any]:
        return [helper.make_node(operator, [old + name, *more], [new + name]) for name in names]

    ins, outs = flat.input_names, flat.output_names
    nodes = [*each("Identity", ins, "", _INNER), *step.node, *each("Identity", outs, _INNER, "")]
    yield whole(nodes, step.initializer)

    # Scan takes off the first axis, and its body expects one of length 1.
    body = helper.make_graph(step.node, "row", *declared(_INNER, 1), step.initializer)
    rows_in, rows_out = ([f"rows/{name}" for name in names] for names in (ins, outs))
    nodes = [
        *each("Unsqueeze", ins, "", "rows/", "rows/axis"),
        helper.make_node("Scan", rows_in, rows_out, body=body, num_scan_inputs=len(ins)),
        *each("Squeeze", outs, "rows/", "", "rows/axis"),
    ]
    yield whole(nodes, [helper.make_tensor("rows/axis", onnx.TensorProto.INT64, [1], [1])])


def _declared(name: str, x: Tensor, rows: int | str) -> Any:
    kind = helper.np_dtype_to_tensor_dtype(x.numpy().dtype)
    return helper.make_tensor_value_info(name, kind, [rows, *x.shape[1:]])


@contextmanager
def _stdout_dropped() -> Iterator[None]:
    """On failure the tracer prints the whole trace, from C++."""
    sys.stdout.flush()
    kept = os.dup(1)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def _operator(name: str) -> Callable[[Any, Any], Any]:
    return lambda graph, x: graph.op(name, x)


def _trace(flat: FlatStep, inputs: Sequence[Tensor]) -> Any:
    ins, outs = ([_INNER + name for name in own] for own in (flat.input_names, flat.output_names))
    options: dict[str, Any] = {}
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False  # The newer exporter refuses any check of a tensor's values.
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), _stdout_dropped(), torch.no_grad():
        warnings.simplefilter("ignore")  # They are guesses, whereas the graph is run.
        for name in _UNKNOWN_OPERATORS:
            torch.onnx.register_custom_op_symbolic(f"aten::{name.lower()}", _operator(name), _OPSET)
        torch.onnx.export(
            _Traceable(flat).eval(),
            tuple(inputs),
            file,
            input_names=ins,
            output_names=outs,
            dynamic_axes={name: {0: "batch"} for name in (*ins, *outs)},
            opset_version=_OPSET,
            **options,
        )
    return onnx.load_from_string(file.getvalue())
