"""Replaces uses of old names, and drops `@override` of old classes."""

from __future__ import annotations

from collections.abc import Callable

import libcst as cst
from libcst.helpers import get_full_name_for_node

from migrate.models.analysis.import_plan import ImportPlan
from migrate.models.general.comments import lost_comments


class ReplaceReferences(cst.CSTTransformer):
    def __init__(self, plan: ImportPlan, line_of: Callable[[cst.CSTNode], int]) -> None:
        self.plan, self.line_of = plan, line_of
        self.lines = {line for line, _ in plan.replace}
        self.not_references: set[cst.CSTNode] = set()

    def visit_Attribute(self, node: cst.Attribute) -> None:
        self.not_references.add(node.attr)

    def visit_Arg(self, node: cst.Arg) -> None:
        self.not_references.update(filter(None, [node.keyword]))

    def visit_Param(self, node: cst.Param) -> None:
        self.not_references.add(node.name)

    def visit_ImportAlias(self, node: cst.ImportAlias) -> None:
        self.not_references.add(node.name)

    def visit_ClassDef(self, node: cst.ClassDef) -> None:
        self.not_references.add(node.name)

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.BaseExpression:
        return self._replaced(original_node, updated_node)

    def leave_Attribute(
        self, original_node: cst.Attribute, updated_node: cst.Attribute
    ) -> cst.BaseExpression:
        return self._replaced(original_node, updated_node)

    def _replaced(
        self, original: cst.BaseExpression, updated: cst.BaseExpression
    ) -> cst.BaseExpression:
        line = self.line_of(original)
        if line not in self.lines or original in self.not_references:
            return updated
        new = self.plan.replace.get((line, get_full_name_for_node(original) or ""))
        if new is None:
            return updated
        return cst.parse_expression(new).with_changes(lpar=original.lpar, rpar=original.rpar)

    def leave_FunctionDef(
        self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef
    ) -> cst.FunctionDef:
        pairs = zip(original_node.decorators, updated_node.decorators, strict=True)
        dropped = [new for old, new in pairs if self.line_of(old) in self.plan.drop_decorators]
        if not dropped:
            return updated_node
        return updated_node.with_changes(
            decorators=[d for d in updated_node.decorators if d not in dropped],
            leading_lines=[*updated_node.leading_lines, *lost_comments(dropped, [])],
        )
