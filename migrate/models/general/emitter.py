"""Runs the passes over one file, lowering its classes to the general form."""

from __future__ import annotations

import io
import re
import sys
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis.class_plan import ClassPlan
from migrate.models.analysis.import_plan import ImportPlan
from migrate.models.general.class_header import RewriteBases
from migrate.models.general.gym import ReplaceGym
from migrate.models.general.imports import EditImports
from migrate.models.general.member_names import RenameMembers
from migrate.models.general.references import ReplaceReferences
from migrate.models.general.rlmodule_methods import AddRLModuleMethods
from migrate.source.file import MAX_DEPTH, Source, UnreadableSource

#: The trees behind what `rewrite` returned, which the next stage would parse again.
_written: dict[bytes, cst.Module] = {}
_QUIET = {
    *(cst.SimpleWhitespace, cst.ParenthesizedWhitespace, cst.TrailingWhitespace, cst.EmptyLine),
    *(cst.Comma, cst.Dot),
}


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
    if module := _written.pop(source.data, None):
        return module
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

    def __init__(
        self, passes: Sequence[cst.CSTTransformer], is_busy: Callable[[cst.CSTNode], bool]
    ) -> None:
        self.passes, self.is_busy = passes, is_busy
        self.skipped: cst.CSTNode | None = None

    def on_visit(self, node: cst.CSTNode) -> bool:
        if type(node) in _QUIET or (isinstance(node, cst.BaseStatement) and not self.is_busy(node)):
            self.skipped = node
            return False
        for one in self.passes:
            one.on_visit(node)
        return True

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if original_node is self.skipped:
            return original_node
        for one in self.passes:
            if type(updated_node) is type(original_node):
                updated_node = one.on_leave(original_node, updated_node)
        return updated_node

    def on_visit_attribute(self, node: cst.CSTNode, attribute: str) -> None:
        pass

    def on_leave_attribute(self, original_node: cst.CSTNode, attribute: str) -> None:
        pass


def _busy_lines(source: Source, classes: Sequence[ClassPlan], imports: ImportPlan) -> list[int]:
    """The lines on which a pass may have work. Visiting the others would take most of the time."""
    words = {"import", r"self\s*(\(|\\|$)", *(name for plan in classes for name in plan.renames)}
    pattern = re.compile(rf"\b({'|'.join(words)})")
    text = io.StringIO(source.text, newline="")
    lines = {number for number, line in enumerate(text, start=1) if pattern.search(line)}
    lines |= {line for line, _ in imports.replace} | imports.drop_decorators
    return sorted(lines | {plan.line for plan in classes})


def rewrite(
    source: Source, classes: Sequence[ClassPlan], imports: ImportPlan, gym: str | None
) -> bytes:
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
            *([ReplaceGym(gym)] if gym else []),
        ]
        busy = _busy_lines(source, classes, imports)

        def is_busy(node: cst.CSTNode) -> bool:
            first = min(map(line_of, (node, *getattr(node, "decorators", ()))))
            return bisect_left(busy, first) < bisect_right(busy, positions[node].end.line)

        module = module.visit(_Together(passes, is_busy))
        data = source.encode(module.code)
    if classes:
        _written[data] = module
    return data
