"""Traces one row of a step, and makes a graph of it that takes any batch size."""

from __future__ import annotations

import inspect
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from rlmodule_rnn.agent.export.equivalents import Equivalents, register_operators
from rlmodule_rnn.agent.export.interface import FlatStep

_OPSET = 17
#: Before the names inside the traced graph.
_INNER = "step/"


class _Traceable(nn.Module):
    def __init__(self, flat: FlatStep) -> None:
        super().__init__()
        self.flat = flat

    def forward(self, *inputs: Tensor) -> Any:
        with Equivalents():
            return self.flat(*inputs)


def candidates(
    flat: FlatStep, inputs: Sequence[Tensor], outputs: Sequence[Tensor]
) -> Iterator[Any]:
    """The trace itself; then a loop over it, for code that fixes the batch size, as `len` does."""
    model = _trace(flat, inputs)
    step = onnx.GraphProto()
    step.CopyFrom(model.graph)

    def declared(prefix: str, rows: Any) -> list[list[Any]]:
        sides = ((flat.input_names, inputs), (flat.output_names, outputs))
        return [
            [_declared(prefix + n, x, rows) for n, x in zip(*side, strict=True)] for side in sides
        ]

    def whole(nodes: list[Any], constants: Any) -> Any:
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


def _declared(name: str, x: Tensor, rows: Any) -> Any:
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


def _trace(flat: FlatStep, inputs: Sequence[Tensor]) -> Any:
    ins, outs = ([_INNER + name for name in own] for own in (flat.input_names, flat.output_names))
    options: dict[str, Any] = {}
    if "dynamo" in inspect.signature(torch.onnx.export).parameters:
        options["dynamo"] = False  # The newer exporter refuses any check of a tensor's values.
    file: Any = io.BytesIO()
    with warnings.catch_warnings(), _stdout_dropped(), torch.no_grad():
        warnings.simplefilter("ignore")  # They are guesses, whereas the graph is run.
        register_operators(_OPSET)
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
