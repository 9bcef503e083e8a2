"""Where code asks whether a model has a member whose name every RLModule has."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.models.analysis.names import RLMODULE_NAMES
from migrate.source.classes import Class, receiver_of
from migrate.source.index import Project
from migrate.source.scopes import Function, dotted

_CATCH_IT = {"AttributeError", "Exception", "BaseException"}


@dataclass(frozen=True)
class Lookup:
    node: ast.expr
    name: str
    #: Whether it is spelled as those that `rename_members` renames.
    is_renamable: bool


def lookups_in(function: Function, model: str | None) -> Iterator[Lookup]:
    """`model` is what the function calls the model."""

    def is_model(node: ast.AST) -> bool:
        return isinstance(node, ast.Name) and node.id == model

    def is_its_members(node: ast.expr) -> bool:
        if isinstance(node, ast.Call) and dotted(node.func) in (("vars",), ("dir",)):
            return any(map(is_model, node.args))
        return dotted(node) == (model, "__dict__")

    def named(key: ast.expr, is_renamable: bool) -> Iterator[Lookup]:
        if isinstance(key, ast.Constant):
            yield Lookup(key, str(key.value), is_renamable)
        elif isinstance(key, ast.Name):
            yield from (Lookup(key, name, False) for name in _strings_bound_to(key.id, function))

    def found_at(node: ast.AST) -> Iterator[Lookup]:
        if isinstance(node, ast.Call) and node.args:
            is_asking = (dotted(node.func), len(node.args)) in (
                (("hasattr",), 2),
                (("getattr",), 3),
            )
            if is_asking and is_model(node.args[0]):
                yield from named(node.args[1], True)
            elif isinstance(node.func, ast.Attribute) and is_its_members(node.func.value):
                yield from named(node.args[0], False)
        elif isinstance(node, ast.Compare) and is_its_members(node.comparators[0]):
            yield from named(node.left, False)
        elif isinstance(node, ast.Try) and any(map(_catches_it, node.handlers)):
            for read in (inner for statement in node.body for inner in ast.walk(statement)):
                if isinstance(read, ast.Attribute) and is_model(read.value):
                    yield Lookup(read, read.attr, True)

    found = (lookup for node in ast.walk(function) for lookup in found_at(node))
    return (lookup for lookup in found if lookup.name in RLMODULE_NAMES)


def lookups_of(cls: Class) -> Iterator[Lookup]:
    for method in cls.methods.values():
        yield from lookups_in(method, receiver_of(method))


def is_set_from_outside(project: Project, name: str) -> bool:
    """Whether any code gives an object other than `self` such a member."""
    for node in (node for source in project.mentioning(name) for node in ast.walk(source.tree)):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            holder, attribute = node.value, node.attr
        elif isinstance(node, ast.Call) and dotted(node.func) == ("setattr",) and node.args[1:]:
            holder, attribute = node.args[0], getattr(node.args[1], "value", "")
        else:
            continue
        if attribute == name and dotted(holder) != ("self",):
            return True
    return False


def _catches_it(handler: ast.ExceptHandler) -> bool:
    caught = ast.walk(handler.type) if handler.type else ()
    return not handler.type or any(getattr(node, "id", "") in _CATCH_IT for node in caught)


def _strings_bound_to(variable: str, function: Function) -> Iterator[str]:
    """As in `for name in ("config", "options")`."""
    for node in ast.walk(function):
        if isinstance(node, (ast.For, ast.comprehension)):
            target, value = node.target, node.iter
        elif isinstance(node, ast.Assign):
            target, value = node.targets[0], node.value
        else:
            continue
        if any(getattr(part, "id", "") == variable for part in ast.walk(target)):
            yield from (str(x.value) for x in ast.walk(value) if isinstance(x, ast.Constant))
