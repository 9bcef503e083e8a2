"""Variables that only the old form read."""

from __future__ import annotations

import ast

import libcst as cst

from migrate.models.direct.hierarchy import Hierarchy
from migrate.models.direct.tree import assignment, is_pure

#: A method -> the legacy methods that its body comes from.
_ONCE = {
    "_forward": ("forward", "forward_rnn"),
    "compute_values": ("value_function",),
    "setup": ("__init__",),
    "__init__": ("__init__",),
}


def apply(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods(*_ONCE):
        once_read = {
            node.id
            for name in _ONCE[method.name]
            for node in ast.walk(method.owner.cls.methods.get(name, ast.Pass()))
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        }
        once_cached = {name.lstrip("_") for name in method.owner.cls.defined_names}
        while True:
            tree = method.tree
            dead = [
                line
                for line in tree.find(cst.SimpleStatementLine)
                for target, value in [assignment(line)]
                if isinstance(target, cst.Name)
                and (target.value in once_read or target.value in once_cached)
                and not any(map(tree.is_read, tree.uses(target.value)))
                and is_pure(value)
            ]
            if not dead:
                break
            method.drop(dead)
