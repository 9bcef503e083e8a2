"""Finds where a model's Python code reads its input's values, which a trace fixes for good."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
import tree
from torch import Tensor
from torch.overrides import TorchFunctionMode

INTO_PYTHON = frozenset(
    "__bool__ __int__ __float__ __index__ __array__ item tolist numpy equal allclose".split()
)
_PACKAGE = str(Path(__file__).parents[2])


def _tensors(value: object) -> list[Tensor]:
    return [x for x in tree.flatten(value) if isinstance(x, Tensor)]


class _Input(Tensor):
    """The library's NumPy shortcut, where the trail would be lost, takes only plain tensors."""


def as_followed(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [x.as_subclass(_Input) for x in inputs]


class _Follower(TorchFunctionMode):
    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        # By id. Holding them keeps the ids from being reused.
        self.derived = {id(x): x for x in inputs}
        self.places: list[str] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: tuple, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if any(id(x) in self.derived for x in _tensors([args, kwargs])):
            if name in INTO_PYTHON:
                self._note(traceback.extract_stack(limit=2)[0])
            elif not name.endswith("_like") and not name.startswith("new_"):
                made = args[0] if name == "__setitem__" else result
                self.derived |= {id(x): x for x in _tensors(made)}
        return result

    def _note(self, frame: traceback.FrameSummary) -> None:
        is_check = (frame.line or "").startswith("assert")
        if not is_check and not frame.filename.startswith(
            (_PACKAGE, str(Path(torch.__file__).parent))
        ):
            self.places.append(f"{Path(frame.filename).name}:{frame.lineno}")


def places_that_read_values(function: Callable[..., Any], inputs: Sequence[Tensor]) -> list[str]:
    inputs = as_followed(inputs)
    with torch.no_grad(), _Follower(inputs) as follower:
        function(*inputs)
    return list(dict.fromkeys(follower.places))
