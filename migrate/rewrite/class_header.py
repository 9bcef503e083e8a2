"""Drops and reorders the bases that would conflict with PortedModule."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import libcst as cst

from migrate.analysis.class_plan import ClassPlan
from migrate.rewrite.comments import lost_comments


class RewriteBases(cst.CSTTransformer):
    def __init__(
        self, plans: Mapping[int, ClassPlan], line_of: Callable[[cst.CSTNode], int]
    ) -> None:
        self.plans, self.line_of = plans, line_of

    def leave_ClassDef(
        self, original_node: cst.ClassDef, updated_node: cst.ClassDef
    ) -> cst.ClassDef:
        plan, old = self.plans.get(self.line_of(original_node.name)), updated_node.bases
        if plan is None or plan.bases == tuple(range(len(old))):
            return updated_node
        # The commas, which hold the layout, stay in place; the last one stays last.
        slots = [*old[: len(plan.bases) - 1], old[-1]]
        new = [s.with_changes(value=old[i].value) for s, i in zip(slots, plan.bases, strict=True)]
        return updated_node.with_changes(
            bases=new, leading_lines=[*updated_node.leading_lines, *lost_comments(old, new)]
        )
