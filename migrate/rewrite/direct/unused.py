"""Variables that only the old form read."""

from __future__ import annotations

import ast

import libcst as cst

from migrate.rewrite.direct.family import Family, is_pure
from migrate.rewrite.direct.tree import assignment


def apply(family: Family) -> None:
    for method in family.methods("forward"):
        written = method.owner.cls.methods.values()
        once_read = {
            node.id
            for function in written
            if function.name in ("forward", "forward_rnn")
            for node in ast.walk(function)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        }
        while True:
            tree = method.tree
            dead = [
                line
                for line in tree.find(cst.SimpleStatementLine)
                for target, value in [assignment(line)]
                if isinstance(target, cst.Name)
                and target.value in once_read
                and not any(map(tree.is_read, tree.uses(target.value)))
                and is_pure(value)
            ]
            if not dead:
                break
            method.edit({line: [] for line in dead})
