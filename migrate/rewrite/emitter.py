"""Runs the passes over one file, lowering its classes to the general form."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from migrate import codes
from migrate.analysis.class_plan import ClassPlan
from migrate.analysis.import_plan import ImportPlan
from migrate.codes import Finding
from migrate.project.source import MAX_DEPTH, Source, UnreadableSource
from migrate.rewrite.class_header import RewriteBases
from migrate.rewrite.gym import UseGymnasium
from migrate.rewrite.imports import EditImports
from migrate.rewrite.member_names import RenameMembers
from migrate.rewrite.references import ReplaceReferences
from migrate.rewrite.rlmodule_methods import AddRLModuleMethods


@contextmanager
def room_to_recurse() -> Iterator[None]:
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + 12 * MAX_DEPTH)
    try:
        yield
    finally:
        sys.setrecursionlimit(limit)


@lru_cache(maxsize=256)
def parse(source: Source) -> cst.Module:
    source.check_depth()
    try:
        with room_to_recurse():
            module = cst.parse_module(source.text)
            faithful = source.encode(module.code) == source.data
    except RecursionError:
        raise UnreadableSource(source.path, 1, codes.OVER_LIMIT, "too deeply nested") from None
    except (cst.ParserSyntaxError, cst.CSTValidationError) as error:
        line = getattr(error, "raw_line", 1)
        raise UnreadableSource(
            source.path, line, codes.UNPARSABLE, "libcst cannot parse it"
        ) from None
    if not faithful:
        message = "it has form feeds, bare carriage returns or bytes that a rewrite would change"
        raise UnreadableSource(source.path, 1, codes.UNPARSABLE, message)
    return module


def why_not_rewritable(source: Source) -> Finding | None:
    try:
        parse(source)
    except UnreadableSource as error:
        return error.finding
    return None


class _Together(cst.CSTTransformer):
    """One traversal for all passes, so that each sees the lines that the plan speaks of."""

    def __init__(self, passes: Sequence[cst.CSTTransformer]) -> None:
        self.passes = passes

    def on_visit(self, node: cst.CSTNode) -> bool:
        for one in self.passes:
            one.on_visit(node)
        return True

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        for one in self.passes:
            if type(updated_node) is type(original_node):
                updated_node = one.on_leave(original_node, updated_node)
        return updated_node


def rewrite(source: Source, classes: Sequence[ClassPlan], imports: ImportPlan, gym: bool) -> bytes:
    module = parse(source)
    with room_to_recurse():
        positions = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
        line_of: Callable[[cst.CSTNode], int] = lambda node: positions[node].start.line  # noqa: E731
        plans = {plan.line: plan for plan in classes}
        passes = [
            ReplaceReferences(imports, line_of),
            RenameMembers(plans, line_of),
            RewriteBases(plans, line_of),
            AddRLModuleMethods(plans, line_of),
            EditImports(imports, line_of),
            *([UseGymnasium()] if gym else []),
        ]
        return source.encode(module.visit(_Together(passes)).code)
