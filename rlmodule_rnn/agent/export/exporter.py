"""Torch's current exporter, which runs the code on tensors that have shapes but no values."""

from __future__ import annotations

import contextlib
import io
import logging
import sys
import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import onnx
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from rlmodule_rnn.agent.export.branches import INTO_PYTHON, as_followed
from rlmodule_rnn.agent.export.graphs import inner_names
from rlmodule_rnn.agent.export.interface import FlatStep
from rlmodule_rnn.modules.base import independent_copy

_OPSET = 18


class _Answers(TorchFunctionMode):
    """Notes what the code reads from real tensors, and later gives the same answers.

    Without them, each check of a mask or of a length would stop the exporter.
    """

    def __init__(self) -> None:
        super().__init__()
        self.is_noting = True
        self._given: dict[tuple[object, int], deque[object]] = defaultdict(deque)

    def __torch_function__(
        self, func: Callable[..., Any], types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        if getattr(func, "__name__", "") not in (*INTO_PYTHON, "__len__"):
            return func(*args, **(kwargs or {}))
        caller: Any = sys._getframe(1)
        while caller.f_globals.get("__name__", "").partition(".")[0] == "torch":
            caller = caller.f_back
        answers = self._given[caller.f_code, caller.f_lasti]
        if self.is_noting:
            answers.append(func(*args, **(kwargs or {})))
            return answers[-1]
        return answers.popleft() if answers else func(*args, **(kwargs or {}))


class _Answered(nn.Module):
    def __init__(self, flat: FlatStep, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        # A copy, since the code may keep the exporter's tensors in its attributes.
        self.flat, self.answers = independent_copy(flat), _Answers()
        self(*as_followed(inputs))
        self.answers.is_noting = False

    def forward(self, *inputs: Tensor) -> Any:
        with self.answers:
            return self.flat(*inputs)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """It prints the whole graph on failure. Its warnings are guesses, whereas the graph is run."""
    level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(level)


def exported(flat: FlatStep, inputs: Sequence[Tensor]) -> onnx.ModelProto:
    """With several rows in `inputs`, the batch size is left open."""
    rows = {0: torch.export.Dim.DYNAMIC} if len(inputs[0]) > 1 else None
    with _quietly(), torch.no_grad():
        step, shapes = _Answered(flat, inputs).eval(), (tuple(rows for _ in inputs),)
        program = torch.export.export(step, tuple(inputs), dynamic_shapes=shapes, strict=False)
        written = torch.onnx.export(
            program, dynamo=True, opset_version=_OPSET, verbose=False, **inner_names(flat)
        )
    assert written is not None
    model = written.model_proto
    for part in (*model.graph.node, *model.graph.initializer):
        part.ClearField("metadata_props")  # Stack traces, with the paths of the user's files.
    return model
