"""Imports gymnasium where the file imported gym, under the same local names."""

from __future__ import annotations

import libcst as cst
from libcst.helpers import get_full_name_for_node


def _renamed(module: cst.BaseExpression | None) -> str | None:
    head, dot, rest = (get_full_name_for_node(module) or "" if module else "").partition(".")
    return f"gymnasium{dot}{rest}" if head == "gym" else None


class UseGymnasium(cst.CSTTransformer):
    def leave_ImportFrom(
        self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom
    ) -> cst.ImportFrom:
        module = None if updated_node.relative else _renamed(updated_node.module)
        return (
            updated_node.with_changes(module=cst.parse_expression(module))
            if module
            else updated_node
        )

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> cst.Import:
        names = []
        for alias in updated_node.names:
            if (module := _renamed(alias.name)) and alias.asname:
                alias = alias.with_changes(name=cst.parse_expression(module))
            elif module:
                # `import gym.spaces` bound `gym` too, and gymnasium loads its submodules itself.
                alias = alias.with_changes(
                    name=cst.Name("gymnasium"), asname=cst.AsName(cst.Name("gym"))
                )
            names.append(alias)
        return updated_node.with_changes(names=names)
