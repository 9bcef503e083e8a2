"""Tells the conditions that read a tensor's values from those on shapes, types and settings."""

from __future__ import annotations

import ast
from collections.abc import Collection

#: What these give is the same for all values.
_OF_LAYOUT = set(
    "device dim dtype hasattr is_cuda is_floating_point is_tensor isinstance keys len ndim numel "
    "requires_grad shape size type".split()
)
_OF_IDENTITY = (ast.Is, ast.IsNot, ast.In, ast.NotIn)


def branches_on_data(function: ast.FunctionDef, parameters: Collection[str]) -> list[ast.If]:
    """`parameters` are those that hold tensors."""
    names, nodes = set(parameters), list(ast.walk(function))
    assignments = [node for node in nodes if isinstance(node, ast.Assign)]
    for node in sorted(assignments, key=lambda node: node.lineno):
        if _reads(node.value, names):
            stored = (x for target in node.targets for x in ast.walk(target))
            names.update(
                ast.unparse(x) for x in stored if isinstance(getattr(x, "ctx", 0), ast.Store)
            )
    tests = (node for node in nodes if isinstance(node, ast.If))
    return [
        node
        for node in tests
        if _reads(node.test, names) and not _is_emptiness(node.test, parameters)
    ]


def _reads(node: ast.AST, names: set[str]) -> bool:
    called = getattr(node, "func", node)
    if (getattr(called, "attr", None) or getattr(called, "id", None)) in _OF_LAYOUT - names:
        return False
    if isinstance(node, ast.Compare) and isinstance(node.ops[0], _OF_IDENTITY):
        return False
    if isinstance(node, (ast.Name, ast.Attribute)) and ast.unparse(node) in names:
        return True
    return any(_reads(child, names) for child in ast.iter_child_nodes(node))


def _is_emptiness(test: ast.expr, parameters: Collection[str]) -> bool:
    """As in `if not state:`."""
    inner = test.operand if isinstance(test, ast.UnaryOp) else test
    name = getattr(inner, "id", "")
    return name in parameters or "state" in name or "hidden" in name
