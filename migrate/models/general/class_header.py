"""Drops and reorders the bases that would conflict with PortedModule."""

from __future__ import annotations

import libcst as cst

from migrate.models.general.class_pass import ClassPass
from migrate.models.general.comments import lost_comments


class RewriteBases(ClassPass):
    def leave_ClassDef(
        self, original_node: cst.ClassDef, updated_node: cst.ClassDef
    ) -> cst.ClassDef:
        plan, old = self.plan_of(original_node), updated_node.bases
        if plan is None or plan.bases == tuple(range(len(old))):
            return updated_node
        # The commas, which hold the layout, stay in place; the last one stays last.
        slots = [*old[: len(plan.bases) - 1], old[-1]]
        new = [s.with_changes(value=old[i].value) for s, i in zip(slots, plan.bases, strict=True)]
        return updated_node.with_changes(
            bases=new, leading_lines=[*updated_node.leading_lines, *lost_comments(old, new)]
        )
