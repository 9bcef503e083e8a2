"""Renames the members whose names mean something else on an RLModule."""

from __future__ import annotations

import ast
import re

from migrate.edit.editor import Editor
from migrate.models.analysis.models import Models
from migrate.source.classes import Class, receiver_of
from migrate.source.scopes import Function, dotted, last_name

_BY_STRING = {"getattr", "hasattr", "setattr", "delattr"}


def rename_members(editor: Editor, models: Models, cls: Class) -> None:
    renames = models.renames(cls)
    #: Names through which the class can reach its own and inherited members, besides `self`.
    relatives = {member.name for member in models.hierarchy(cls)}
    relatives |= {last_name(base) for member in cls.ancestry for base in member.node.bases}
    #: Those of `renames` that the class body has defined so far.
    defined: set[str] = set()

    def is_own(owner: ast.expr, receiver: str | None) -> bool:
        if isinstance(owner, ast.Call):
            return dotted(owner.func) in (("super",), ("type",))
        if (parts := dotted(owner)) and parts[0] == receiver:
            return parts[1:] in ((), ("__class__",))
        return parts is not None and parts[-1] in relatives

    def visit(node: ast.AST, receiver: str | None) -> None:
        """`receiver` is a method's first parameter, and None directly in the class body."""
        if isinstance(node, ast.ClassDef):
            return
        if isinstance(node, ast.Attribute) and node.attr in renames:
            if is_own(node.value, receiver):
                editor.rename(node, renames[node.attr])
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name):
            if node.func.id == receiver == "self":
                _pass_a_state(editor, node)
            elif node.func.id in _BY_STRING and node.args[1:] and is_own(node.args[0], receiver):
                if isinstance(name := node.args[1], ast.Constant) and name.value in renames:
                    editor.set(name, editor.code(name).replace(name.value, renames[name.value]))
        elif receiver is None and isinstance(node, Function):
            # Decorators such as `@config.setter` name an earlier member.
            for decorator in node.decorator_list:
                if isinstance(decorator, ast.Attribute):
                    visit(decorator.value, None)
            if node.name in renames:
                defined.add(node.name)
                header = re.compile(r"def\s+(\w+)").search(editor.text, editor.span(node)[0])
                assert header is not None
                editor.replace(header.span(1), renames[node.name])
            receiver = receiver_of(node) or ""
        elif receiver is None and isinstance(node, ast.Name) and node.id in renames:
            defined.update([node.id] * isinstance(node.ctx, ast.Store))
            if node.id in defined:
                editor.set(node, renames[node.id])
        for child in ast.iter_child_nodes(node):
            visit(child, receiver)

    for statement in cls.node.body:
        visit(statement, None)


def _pass_a_state(editor: Editor, call: ast.Call) -> None:
    """With one argument it would be the RLModule's call."""
    given = [*call.args, *call.keywords]
    if len(given) == 1 and not editor.code(given[0]).startswith("*"):
        has_comma = editor.comma_after(call, editor.item_span(call, given[0], given[0])[1])
        editor.insert(editor.span(call)[1] - 1, "state=None" if has_comma else ", state=None")
