"""Signs that the value depends on something that a layer or a hook kept from `forward`."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import libcst as cst

from migrate.models.direct.hierarchy import Hierarchy
from migrate.models.direct.preconditions import hands_on_self
from migrate.models.direct.tree import Tree, code


def has_hidden_cache(hierarchy: Hierarchy, parts: Collection[str]) -> bool:
    """`parts` are nested models, whose `value_function` is seen to."""
    run, reached = hierarchy.reached_from("forward"), hierarchy.reached_from("value_function")
    layers, hooked = set(), set()
    for method, tree in hierarchy.trees():
        for node in tree.attributes():
            if method.name in run and _may_be_run(tree, node):
                layers.add(node.attr.value)
            if tree.is_store(node) and tree.runs_later(node):
                hooked.add(node.attr.value)
    served = {"super().value_function", *(f"self.{name}.value_function" for name in parts)}
    for method, tree in hierarchy.trees(reached):
        allowed = served if method.name == "value_function" else ()
        for other in tree.find(cst.Attribute):
            if other.attr.value in ("value_function", "last_output") and code(other) not in allowed:
                return True
        for node in tree.attributes():
            member = _member_of(tree, node)
            is_kept = member and node.attr.value in layers and code(member) not in allowed
            if is_kept or node.attr.value in hooked:
                return True
    return hands_on_self(hierarchy, run | reached)


def _may_be_run(tree: Tree, node: Any) -> bool:
    """Whether it is called, or is what a call or a loop takes its layers from."""
    outer = tree.parents[node]
    while isinstance(outer, (cst.Attribute, cst.Subscript)) and outer.value is node:
        node, outer = outer, tree.parents[outer]
    if getattr(outer, "func", None) is node:
        return True
    loops = (x for x in tree.around(node) if isinstance(x, (cst.For, cst.CompFor)))
    return any(loop.iter is node or loop.iter in tree.around(node) for loop in loops)


def _member_of(tree: Tree, node: Any) -> cst.Attribute | None:
    """`self.layer.out` or `self.layers[0].last()`, but not a method that is given its input."""
    outer = tree.parents[node]
    while isinstance(outer, cst.Subscript) and outer.value is node:
        node, outer = outer, tree.parents[outer]
    if not isinstance(outer, cst.Attribute):
        return None
    call = tree.parents[outer]
    return None if isinstance(call, cst.Call) and call.func is outer and call.args else outer
