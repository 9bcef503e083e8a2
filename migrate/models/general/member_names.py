"""Renames the members whose names mean something else on an RLModule."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import libcst as cst
from libcst.helpers import get_full_name_for_node

from migrate.models.analysis.class_plan import ClassPlan
from migrate.models.general.class_pass import ClassPass

_BY_STRING = {"getattr", "hasattr", "setattr", "delattr"}


@dataclass(frozen=True)
class _Context:
    plan: ClassPlan | None = None
    #: The name of the method's first parameter; None directly in the class body.
    receiver: str | None = None


class RenameMembers(ClassPass):
    def __init__(
        self, plans: Mapping[int, ClassPlan], line_of: Callable[[cst.CSTNode], int]
    ) -> None:
        super().__init__(plans, line_of)
        self.stack = [_Context()]
        #: Names that are not looked up in the class body although they stand in it.
        self.foreign: set[cst.CSTNode] = set()
        self.class_members: list[set[str]] = [set()]

    def visit_ClassDef(self, node: cst.ClassDef) -> None:
        self.stack.append(_Context(self.plan_of(node)))
        self.class_members.append(set())

    def leave_ClassDef(
        self, original_node: cst.ClassDef, updated_node: cst.ClassDef
    ) -> cst.ClassDef:
        self.stack.pop()
        self.class_members.pop()
        return updated_node

    def visit_FunctionDef(self, node: cst.FunctionDef) -> None:
        context = self.stack[-1]
        if context.receiver is None:
            static = any(get_full_name_for_node(d) == "staticmethod" for d in node.decorators)
            first = [*node.params.posonly_params, *node.params.params][:1]
            context = _Context(context.plan, first[0].name.value if first and not static else "")
        self.stack.append(context)

    def leave_FunctionDef(
        self, original_node: cst.FunctionDef, updated_node: cst.FunctionDef
    ) -> cst.FunctionDef:
        self.stack.pop()
        plan = self.stack[-1].plan
        if plan is None or self.stack[-1].receiver is not None:
            return updated_node
        self.class_members[-1].add(updated_node.name.value)
        # Decorators such as `@config.setter` name an earlier member.
        decorators = [
            d.with_deep_changes(d.decorator, value=self._renamed(plan, d.decorator.value))
            if isinstance(d.decorator, cst.Attribute)
            and isinstance(d.decorator.value, cst.Name)
            and d.decorator.value.value in self.class_members[-1]
            else d
            for d in updated_node.decorators
        ]
        return updated_node.with_changes(
            name=self._renamed(plan, updated_node.name), decorators=decorators
        )

    def visit_AssignTarget(self, node: cst.AssignTarget) -> None:
        self._note_member(node.target)

    def visit_AnnAssign(self, node: cst.AnnAssign) -> None:
        self._note_member(node.target)

    def _note_member(self, target: cst.BaseExpression) -> None:
        if self.stack[-1].receiver is None and isinstance(target, cst.Name):
            self.class_members[-1].add(target.value)

    def visit_Attribute(self, node: cst.Attribute) -> None:
        self.foreign.add(node.attr)

    def visit_Arg(self, node: cst.Arg) -> None:
        self.foreign.update(filter(None, [node.keyword]))

    def leave_Name(self, original_node: cst.Name, updated_node: cst.Name) -> cst.Name:
        context = self.stack[-1]
        if context.plan is None or context.receiver is not None or original_node in self.foreign:
            return updated_node
        if updated_node.value not in self.class_members[-1]:
            return updated_node
        return self._renamed(context.plan, updated_node)

    def leave_Attribute(
        self, original_node: cst.Attribute, updated_node: cst.Attribute
    ) -> cst.Attribute:
        plan = self.stack[-1].plan
        if plan is None or not self._is_own(plan, original_node.value):
            return updated_node
        return updated_node.with_changes(attr=self._renamed(plan, updated_node.attr))

    def leave_Call(self, original_node: cst.Call, updated_node: cst.Call) -> cst.Call:
        context, args = self.stack[-1], updated_node.args
        if context.plan is None or not isinstance(updated_node.func, cst.Name):
            return updated_node
        called = updated_node.func.value
        if called == context.receiver == "self" and len(args) == 1 and not args[0].star:
            # With one argument it would be the RLModule's call.
            state = cst.Arg(cst.Name("None"), keyword=cst.Name("state"), equal=_TIGHT_EQUALS)
            return updated_node.with_changes(args=[*args, state])
        if called in _BY_STRING and len(args) > 1 and self._is_own(context.plan, args[0].value):
            text = args[1].value
            if isinstance(text, cst.SimpleString) and text.raw_value in context.plan.renames:
                new = text.value.replace(text.raw_value, context.plan.renames[text.raw_value])
                return updated_node.with_deep_changes(text, value=new)
        return updated_node

    def _is_own(self, plan: ClassPlan, owner: cst.BaseExpression) -> bool:
        name = get_full_name_for_node(owner) or ""
        if isinstance(owner, cst.Call):
            return name in ("super", "type")
        receiver = self.stack[-1].receiver
        if (isinstance(owner, cst.Name) and name == receiver) or name == f"{receiver}.__class__":
            return True
        is_name = isinstance(owner, (cst.Name, cst.Attribute)) and not name.startswith(
            f"{receiver}."
        )
        return is_name and name.rpartition(".")[2] in plan.relatives

    @staticmethod
    def _renamed(plan: ClassPlan, name: cst.Name) -> cst.Name:
        return name.with_changes(value=plan.renames.get(name.value, name.value))


_TIGHT_EQUALS = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
