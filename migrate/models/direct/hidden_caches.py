"""Signs that the value depends on something that a layer or a hook kept from `forward`."""

from __future__ import annotations

from typing import Any

import libcst as cst

from migrate.models.direct.hierarchy import Bailout, Hierarchy
from migrate.models.direct.tree import Tree, code


def check_no_other_cache(hierarchy: Hierarchy) -> None:
    run, reached = hierarchy.reached_from("forward"), hierarchy.reached_from("value_function")
    layers, hooked = set(), set()
    for method, tree in hierarchy.trees():
        for node in tree.attributes():
            if method.name in run and _may_be_run(tree, node):
                layers.add(node.attr.value)
            if tree.is_store(node) and tree.runs_later(node):
                hooked.add(node.attr.value)
    for method, tree in hierarchy.trees(reached):
        for other in tree.find(cst.Attribute):
            if other.attr.value in ("value_function", "last_output"):
                raise Bailout(f"{method} calls {code(other)}, which relies on an earlier call")
        for node in tree.attributes():
            member = _member_of(tree, node)
            if node.attr.value in hooked or (node.attr.value in layers and member):
                raise Bailout(f"{method} reads {code(member or node)}, which an earlier call set")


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
