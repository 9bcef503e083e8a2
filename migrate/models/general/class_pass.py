"""The base of the passes that carry out class plans."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import libcst as cst

from migrate.models.analysis.class_plan import ClassPlan


class ClassPass(cst.CSTTransformer):
    def __init__(
        self, plans: Mapping[int, ClassPlan], line_of: Callable[[cst.CSTNode], int]
    ) -> None:
        self._plans, self._line_of = plans, line_of

    def plan_of(self, original: cst.ClassDef) -> ClassPlan | None:
        return self._plans.get(self._line_of(original.name))
