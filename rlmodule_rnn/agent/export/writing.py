"""Writes a graph only after onnxruntime has given what torch gives."""

from __future__ import annotations

import json
import os
import tempfile
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import tree

from rlmodule_rnn.agent.export import exporter, graphs, old_exporter
from rlmodule_rnn.agent.export.branches import places_that_read_values
from rlmodule_rnn.agent.export.interface import FlatStep
from rlmodule_rnn.agent.step import PolicyStep

_FORMAT = 1
#: The torch whose default exporter is the current one.
_DEPRECATED_FROM = "2.9"
#: Rows and steps of the episodes that are compared. The last step is exported, or else the second.
_EPISODES = ((1, 30), (3, 4), (5, 4))


def write_onnx(step: PolicyStep, path: Path, examples: list[np.ndarray] | None) -> None:
    flat, name = FlatStep(step), type(step.module).__name__
    try:
        steps = [one for rows, count in _EPISODES for one in flat.episode(rows, count, examples)]
    except Exception as error:
        advice = "" if examples else " If it needs real observations, pass some as `observations`."
        raise ValueError(f"{name} cannot be run for the export: {error!r}.{advice}") from error
    places = places_that_read_values(flat, steps[1][0])
    reads = f"{name} reads its input's values in Python at {', '.join(places)}"

    try:
        model = _graph_of(flat, steps)
    except Exception as failure:
        raise ValueError(
            f"{name} does not trace to ONNX: {_cause(failure)}. "
            + f"{reads}. " * bool(places)
            + "Use torch operations that ONNX has, `torch.where` in place of `if`, and no random "
            "numbers."
        ) from failure
    if places:
        warnings.warn(
            f"{reads}. The graph keeps what happened there in the trace, whatever its input. It "
            f"agreed with torch on {len(steps)} steps, but may not always. Use `torch.where`.",
            stacklevel=3,
        )

    initial = zip(flat.state_names, tree.flatten(flat.memory), strict=True)
    state = {
        key: {"dtype": x.numpy().dtype.name, "shape": x.shape[1:], "values": x.flatten().tolist()}
        for key, x in initial
    }
    onnx.helper.set_model_props(
        model, {"rlmodule_rnn_format": str(_FORMAT), "initial_state": json.dumps(state)}
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        (staged := Path(scratch, path.name)).write_bytes(model.SerializeToString())
        os.replace(staged, path)


def _graph_of(flat: FlatStep, steps: list[graphs.Example]) -> onnx.ModelProto:
    """The old exporter stays for what it could write, for as long as torch has it."""
    if torch.__version__ < _DEPRECATED_FROM:
        return _first_that_agrees(old_exporter.exported, flat, steps)
    try:
        return _first_that_agrees(exporter.exported, flat, steps)
    except Exception as failure:
        try:
            model = _first_that_agrees(old_exporter.exported, flat, steps)
        except Exception:
            raise failure from failure.__cause__
        warnings.warn(
            f"Torch's current ONNX exporter failed: {_cause(failure)}. Its deprecated exporter "
            "wrote the file, which agrees with torch. A later torch may no longer be able to.",
            FutureWarning,
            stacklevel=4,
        )
        return model


def _first_that_agrees(
    export: Callable[[FlatStep, Sequence[torch.Tensor]], onnx.ModelProto],
    flat: FlatStep,
    steps: list[graphs.Example],
) -> onnx.ModelProto:
    with suppress(Exception):
        model = graphs.for_batches(export(flat, steps[-1][0]), flat, steps[-1])
        _compare(model, flat, steps)
        return model
    model = graphs.row_by_row(export(flat, steps[1][0]), flat, steps[1])
    _compare(model, flat, steps)
    return model


def _cause(error: BaseException) -> str:
    """The exporter wraps it in advice for its own developers."""
    while error.__cause__:
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:300].rstrip(".")


def _compare(model: onnx.ModelProto, flat: FlatStep, steps: list[Any]) -> None:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, providers=["CPUExecutionProvider"]
    )
    count = len(flat.action_names)
    for inputs, outputs in steps:
        found = session.run(
            None, {k: x.numpy() for k, x in zip(flat.input_names, inputs, strict=True)}
        )
        with torch.no_grad():
            flat(*inputs)  # A legacy distribution may read what this leaves on the model.
        # From the graph's own logits, since rounding may decide a tie either way.
        actions = flat.env_actions(flat.step.choose(torch.from_numpy(found[count])))
        is_tie = not all(map(torch.allclose, actions, outputs))
        expected = [*actions, *outputs[count:]]
        for name, ours, theirs in zip(flat.output_names, found, expected, strict=True):
            if is_tie and name.startswith("state_out.history.actions"):
                continue
            if ours.shape != theirs.shape or not np.allclose(ours, theirs.numpy(), 1e-3, 1e-4):
                raise ValueError(f"the graph's `{name}` differs from torch's")
