"""Drops the imports that are no longer needed and adds the new ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import libcst as cst

from migrate.models.analysis.import_plan import Import, ImportPlan
from migrate.models.general.comments import lost_comments

_LINE_LENGTH = 88


class EditImports(cst.CSTTransformer):
    def __init__(self, plan: ImportPlan, line_of: Callable[[cst.CSTNode], int]) -> None:
        self.plan, self.line_of = plan, line_of
        #: Stand-ins for removed statements, until their block takes them out.
        self.gaps: set[cst.CSTNode] = set()
        self.emptied: set[cst.CSTNode] = set()

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> Any:
        return self._without_dropped(original_node, updated_node)

    def leave_ImportFrom(self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom) -> Any:
        return self._without_dropped(original_node, updated_node)

    def _without_dropped(self, original: cst.CSTNode, node: cst.Import | cst.ImportFrom) -> Any:
        line = self.line_of(original)
        if isinstance(node.names, cst.ImportStar):
            return cst.RemoveFromParent() if (line, "*", None) in self.plan.drop else node
        kept = [
            a
            for a in node.names
            if (line, a.evaluated_name, a.evaluated_alias) not in self.plan.drop
        ]
        if len(kept) == len(node.names):
            return node
        if not kept:
            return cst.RemoveFromParent()
        return node.with_changes(
            names=[*kept[:-1], kept[-1].with_changes(comma=node.names[-1].comma)]
        )

    def leave_SimpleStatementLine(
        self, original_node: cst.SimpleStatementLine, updated_node: cst.SimpleStatementLine
    ) -> cst.SimpleStatementLine:
        if not any(isinstance(s, (cst.Import, cst.ImportFrom)) for s in original_node.body):
            return updated_node
        if not updated_node.body:
            return self._gap_for(original_node)
        lines = [*updated_node.leading_lines, *lost_comments([original_node], [updated_node])]
        last = updated_node.body[-1].with_changes(semicolon=original_node.body[-1].semicolon)
        return updated_node.with_changes(leading_lines=lines, body=[*updated_node.body[:-1], last])

    def _gap_for(self, node: cst.SimpleStatementLine | cst.Try | cst.If) -> cst.SimpleStatementLine:
        lines = [*node.leading_lines, *lost_comments([node], node.leading_lines)]
        gap = cst.SimpleStatementLine([cst.Pass()], leading_lines=lines)
        self.gaps.add(gap)
        return gap

    def leave_IndentedBlock(
        self, original_node: cst.IndentedBlock, updated_node: cst.IndentedBlock
    ) -> cst.IndentedBlock:
        if self.gaps.isdisjoint(updated_node.body):
            return updated_node
        body, left_over = self._close_gaps(updated_node.body)
        if not body:
            self.emptied.add(original_node)
            filler = cst.SimpleStatementLine([cst.Pass()], leading_lines=left_over)
            return updated_node.with_changes(body=[filler])
        return updated_node.with_changes(body=body, footer=[*left_over, *updated_node.footer])

    def leave_Try(self, original_node: cst.Try, updated_node: cst.Try) -> Any:
        """A `try` that only guarded removed imports would now always succeed."""
        plain = not (original_node.orelse or original_node.finalbody)
        return (
            self._gap_for(original_node)
            if plain and original_node.body in self.emptied
            else updated_node
        )

    def _close_gaps(self, statements: Iterable[Any]) -> tuple[list[Any], list[cst.EmptyLine]]:
        body: list[Any] = []
        carried: list[cst.EmptyLine] = []
        for statement in statements:
            lines = list(statement.leading_lines)
            if carried and lines and not (carried[-1].comment or lines[0].comment):
                carried.pop()  # Two blank lines would meet.
            carried += lines
            if statement not in self.gaps:
                body.append(statement.with_changes(leading_lines=carried))
                carried = []
        return body, carried

    def leave_Module(self, original_node: cst.Module, updated_node: cst.Module) -> cst.Module:
        at = sum(self.line_of(node) < self.plan.insert_at for node in original_node.body)
        statements = [
            *updated_node.body[:at],
            *_statements(sorted(self.plan.add)),
            *updated_node.body[at:],
        ]
        body, left_over = self._close_gaps(statements)
        return updated_node.with_changes(body=body, footer=[*left_over, *updated_node.footer])


def _statements(imports: Sequence[Import]) -> Iterator[cst.BaseStatement]:
    for module, group in groupby(imports, key=lambda entry: entry.module):
        names = [e.name if e.alias == e.name else f"{e.name} as {e.alias}" for e in group]
        code = f"from {module} import {', '.join(names)}"
        if len(code) > _LINE_LENGTH:
            code = f"from {module} import (\n" + "".join(f"    {n},\n" for n in names) + ")"
        yield cst.parse_statement(code)
