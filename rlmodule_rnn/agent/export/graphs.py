"""Makes graphs of an exported step that have our names and take any batch size."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import onnx
from onnx import helper
from torch import Tensor

from rlmodule_rnn.agent.export.interface import FlatStep

#: Before the names inside the exported graph.
INNER = "step/"
#: The inputs of a step, and torch's outputs for them.
Example = tuple[Sequence[Tensor], Sequence[Tensor]]


def inner_names(flat: FlatStep) -> dict[str, Any]:
    """As both of torch's exporters take them."""
    sides = {"input_names": flat.input_names, "output_names": flat.output_names}
    return {side: [INNER + name for name in names] for side, names in sides.items()}


def for_batches(exported: onnx.ModelProto, flat: FlatStep, example: Example) -> onnx.ModelProto:
    step, ins, outs = exported.graph, flat.input_names, flat.output_names
    nodes = [*_each("Identity", ins, "", INNER), *step.node, *_each("Identity", outs, INNER, "")]
    return _whole(exported, nodes, step.initializer, flat, example)


def row_by_row(exported: onnx.ModelProto, flat: FlatStep, example: Example) -> onnx.ModelProto:
    """For a step of one row, whose code has fixed the batch size, as `len` does."""
    step, ins, outs = exported.graph, flat.input_names, flat.output_names
    # Scan takes off the first axis, and its body expects one of length 1.
    sides = _declared(flat, example, INNER, 1)
    body = helper.make_graph(step.node, "row", *sides, step.initializer)
    rows_in, rows_out = ([f"rows/{name}" for name in names] for names in (ins, outs))
    nodes = [
        *_each("Unsqueeze", ins, "", "rows/", "rows/axis"),
        helper.make_node("Scan", rows_in, rows_out, body=body, num_scan_inputs=len(ins)),
        *_each("Squeeze", outs, "rows/", "", "rows/axis"),
    ]
    axis = helper.make_tensor("rows/axis", onnx.TensorProto.INT64, [1], [1])
    return _whole(exported, nodes, [axis], flat, example)


def _each(operator: str, names: list[str], old: str, new: str, *more: str) -> list[onnx.NodeProto]:
    return [helper.make_node(operator, [old + name, *more], [new + name]) for name in names]


def _whole(
    exported: onnx.ModelProto,
    nodes: list[onnx.NodeProto],
    constants: Sequence[onnx.TensorProto],
    flat: FlatStep,
    example: Example,
) -> onnx.ModelProto:
    # Declared anew, since an exporter may drop inputs that are not read.
    graph = helper.make_graph(nodes, "step", *_declared(flat, example, "", "batch"), constants)
    kept = {key: getattr(exported, key) for key in ("ir_version", "producer_name", "functions")}
    return helper.make_model(
        graph,
        opset_imports=exported.opset_import,
        producer_version=exported.producer_version,
        **kept,
    )


def _declared(flat: FlatStep, example: Example, prefix: str, rows: int | str) -> list[list[Any]]:
    def one(name: str, x: Tensor) -> onnx.ValueInfoProto:
        kind = helper.np_dtype_to_tensor_dtype(x.numpy().dtype)
        return helper.make_tensor_value_info(prefix + name, kind, [rows, *x.shape[1:]])

    return [
        list(map(one, *side))
        for side in zip((flat.input_names, flat.output_names), example, strict=True)
    ]
