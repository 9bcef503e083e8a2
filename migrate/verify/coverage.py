"""Which lines of the model never ran, and so were not compared."""

from __future__ import annotations

import ast
import sys
from collections.abc import Collection, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from migrate.sandbox.child.errors import listed
from migrate.sandbox.child.loader import Loader, file_of
from migrate.verify.data_flow import branches_on_data

#: `PortedModule` makes this pass itself, before it calls `compute_values`.
_DONE_BY_THE_BASE = "embeddings = self._forward(batch)[Columns.EMBEDDINGS]"


_FORWARD_METHODS = ("forward", "forward_rnn", "_forward")


class Coverage:
    def __init__(self, loader: Loader) -> None:
        self.loader = loader
        self.ran: dict[str, set[int]] = {}
        #: Those of which an instance has made a forward pass, and their ancestors.
        self.classes: set[type] = set()
        #: By a function's file and name, the parameters that were given tensors.
        self._given_data: dict[tuple[str, str], set[str]] = {}

    def __enter__(self) -> Coverage:
        self._earlier = sys.gettrace()
        sys.settrace(self._on_call)
        return self

    def __exit__(self, *error: object) -> None:
        sys.settrace(self._earlier)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        if (code := frame.f_code).co_filename not in self.loader.sources:
            return None
        given = frame.f_locals
        if code.co_name in _FORWARD_METHODS and code.co_varnames:
            self.classes.update(type(given.get(code.co_varnames[0])).__mro__)
        names = self._given_data.setdefault((code.co_filename, code.co_name), set())
        names.update(name for name, value in given.items() if _holds_a_tensor(value))
        return self._on_line

    def _on_line(self, frame: FrameType, event: str, argument: object) -> Any:
        self.ran.setdefault(frame.f_code.co_filename, set()).add(frame.f_lineno)
        return self._on_line

    def unreached_by_the_data(self) -> list[str]:
        """The branches that never ran although other observations could reach them."""
        found = []
        for file, ran in sorted(self.ran.items()):
            for function in ast.walk(self.loader.parse(file)):
                if isinstance(function, ast.FunctionDef) and _has_run(function.body, ran):
                    given = self._given_data.get((file, function.name), set())
                    for node in branches_on_data(function, given):
                        arms = (node.body, node.orelse) if node.lineno in ran else ()
                        skipped = (x for x in arms if _does_something(x) and not _has_run(x, ran))
                        found += [f"{Path(file).name}:{arm[0].lineno}" for arm in skipped]
        return found

    def notes(self, cls: type, unneeded: Collection[str] = ()) -> list[str]:
        branches, methods = [], []
        names = {(file_of(base), base.__name__): base for base in cls.__mro__}
        for file, ran in sorted(self.ran.items()):
            for node in ast.walk(self.loader.parse(file)):
                if isinstance(node, ast.FunctionDef) and _has_run(node.body, ran):
                    branches += [f"{Path(file).name}:{span}" for span in _skipped(node.body, ran)]
                elif isinstance(node, ast.ClassDef) and (file, node.name) in names:
                    own = vars(names[file, node.name])
                    methods += [
                        method.name
                        for method in node.body
                        if isinstance(method, ast.FunctionDef)
                        and method.name not in unneeded
                        and not _has_run(method.body, ran)
                        and getattr(cls, method.name, None) is own.get(method.name)
                        and _does_something(method.body)
                    ]
        found = {"Branches that never ran": branches, "Methods that never ran": methods}
        return [f"{label}: {listed(items, most=8)}." for label, items in found.items() if items]


def _holds_a_tensor(value: object, depth: int = 2) -> bool:
    if isinstance(value, (dict, list, tuple)) and depth:
        items = dict.values(value) if isinstance(value, dict) else value
        return any(_holds_a_tensor(item, depth - 1) for item in items)
    return torch.is_tensor(value)


def _has_run(block: list[ast.stmt], ran: set[int]) -> bool:
    return not ran.isdisjoint(range(block[0].lineno, (block[-1].end_lineno or 0) + 1))


def _does_something(block: list[ast.stmt]) -> bool:
    """Raising an error or passing computes no output that could differ."""
    inert = (ast.Raise, ast.Pass, ast.Assert)
    return not all(
        isinstance(s, inert)
        or ast.unparse(s) == _DONE_BY_THE_BASE
        or (isinstance(getattr(s, "value", 0), ast.Constant) and isinstance(s, ast.Expr))
        for s in block
    )


def _skipped(block: list[ast.stmt], ran: set[int]) -> Iterator[str]:
    for i, statement in enumerate(block):
        if not _has_run([statement], ran) and not _has_run(block[i:], ran):
            if _does_something(block[i:]):
                first, last = statement.lineno, block[-1].end_lineno
                yield str(first) if first == last else f"{first}-{last}"
            return
        if not isinstance(statement, (ast.FunctionDef, ast.ClassDef)):
            clauses = (*getattr(statement, "handlers", ()), *getattr(statement, "cases", ()))
            for holder in (statement, *clauses):
                for name in ("body", "orelse", "finalbody"):
                    yield from _skipped(getattr(holder, name, []), ran)
