"""Imports gymnasium, or gym's old interface on it, under the local names that gym had."""

from __future__ import annotations

import re
from collections.abc import Sequence

import libcst as cst
from libcst.helpers import get_full_name_for_node

#: The modules that the package with the old interface has of its own.
_WITH_OLD_INTERFACE = re.compile(r"(\.core|\.utils(\.seeding)?|\.wrappers)?$|(\.wrappers)\.")
_CLASSIC = re.compile(r"gymnasium\.envs\.(classic_control|toy_text)\b")


class ReplaceGym(cst.CSTTransformer):
    def __init__(self, package: str) -> None:
        self.package = package

    def _renamed(self, module: cst.BaseExpression | None) -> str | None:
        name = get_full_name_for_node(module) or "" if module else ""
        if name.partition(".")[0] != "gym":
            return None
        rest = name.removeprefix("gym")
        own = self.package != "gymnasium" and _WITH_OLD_INTERFACE.match(rest)
        return f"{self.package}{own[3] or rest}" if own else f"gymnasium{rest}"

    def leave_ImportFrom(
        self, original_node: cst.ImportFrom, updated_node: cst.ImportFrom
    ) -> cst.ImportFrom:
        module = None if updated_node.relative else self._renamed(updated_node.module)
        names = updated_node.names if isinstance(updated_node.names, Sequence) else ()
        are_envs = names and all(alias.evaluated_name.endswith("Env") for alias in names)
        if module and self.package != "gymnasium" and are_envs and _CLASSIC.match(module):
            module = f"{self.package}.classic"
        return (
            updated_node.with_changes(module=cst.parse_expression(module))
            if module
            else updated_node
        )

    def leave_Import(self, original_node: cst.Import, updated_node: cst.Import) -> cst.Import:
        names = []
        for alias in updated_node.names:
            if (module := self._renamed(alias.name)) and alias.asname:
                alias = alias.with_changes(name=cst.parse_expression(module))
            elif module:
                # `import gym.spaces` bound `gym` too, and the package loads its submodules itself.
                alias = alias.with_changes(
                    name=cst.parse_expression(self.package), asname=cst.AsName(cst.Name("gym"))
                )
            names.append(alias)
        return updated_node.with_changes(names=names)
