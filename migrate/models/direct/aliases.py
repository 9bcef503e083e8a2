"""Variables that the passes have left with nothing to do but stand for another."""

from __future__ import annotations

import ast
from typing import Any

import libcst as cst

from migrate.models.direct.hierarchy import Hierarchy, Method
from migrate.models.direct.tree import Tree, assignment, code, dotted, elements, only, returned

_VIEWS = {"squeeze", "unsqueeze", "view", "reshape", "transpose", "permute", "contiguous", "detach"}


def return_state_as_written(hierarchy: Hierarchy) -> None:
    """`new = [h, c]` moves into the `return` that is its only reader, so its items get names."""
    for method in hierarchy.methods("forward"):
        while _move_into_return(method):
            pass


def _move_into_return(method: Method) -> bool:
    tree, last = method.tree, only(method.statements[-1])
    if tree.returns() != [last] or not isinstance(name := returned(last)[1], cst.Name):
        return False
    *_, store, final = (None, *tree.uses(name.value))
    line = tree.line_of(store) if store and final is name else None
    target, value = assignment(line)
    if line not in method.statements or target is not store:
        return False
    parts = Tree(value)
    called = (getattr(call.func, "attr", call.func) for call in parts.find(cst.Call))
    is_plain = (elements(value) or isinstance(value, cst.Name)) and _VIEWS.issuperset(
        map(dotted, called)
    )
    if not is_plain or not all(_stays_after(method, line, x.value) for x in parts.find(cst.Name)):
        return False
    method.edit({line: [], name: value})
    return True


def _stays_after(method: Method, line: Any, name: str) -> bool:
    """Whether the variable is neither assigned nor edited in the statements after `line`."""
    tree, later = method.tree, method.statements[method.statements.index(line) + 1 :]
    uses = (use for use in tree.uses(name) if any(outer in later for outer in tree.around(use)))
    return not any(tree.is_store(use) or tree.is_store(tree.parents[use]) for use in uses)


def apply(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("_forward", "compute_values"):
        legacy = (
            method.owner.cls.methods.get(x) for x in ("forward", "forward_rnn", "value_function")
        )
        own = {
            ast.unparse(node)
            for function in legacy
            if function
            for node in ast.walk(function)
            if isinstance(node, ast.Assign)
        }
        while _drop_an_alias(method, own):
            pass


def _drop_an_alias(method: Method, users_own: set[str]) -> bool:
    tree = method.tree
    for line in method.statements:
        target, value = assignment(line)
        if not (isinstance(target, cst.Name) and isinstance(value, cst.Name)):
            continue
        uses, others = tree.uses(target.value), tree.uses(value.value)
        is_new = uses[0] is target and target.value not in method.parameters
        if not is_new or code(only(line)) in users_own or any(map(tree.runs_later, uses + others)):
            continue
        is_users = any(text.startswith(f"{target.value} = ") for text in users_own)
        is_once = not any(map(tree.is_store, uses[1:]))
        is_done = others[-1] is value and tree.is_rebound(value.value)
        if is_done and value.value not in method.parameters and len(others) < len(uses) + is_users:
            method.edit({line: []} | dict.fromkeys(others[:-1], target.value))
            return True
        if is_done or (is_once and _stays_after(method, line, value.value)):
            method.edit({line: []} | dict.fromkeys(uses[1:], value.value))
            return True
        # As in `x = layer(x)` and `features = x`, where `x` goes on to other values.
        position, after = method.statements.index(line), others[others.index(value) + 1 :]
        made, _ = assignment(method.statements[position - 1]) if position else (None, None)
        following = [*method.statements, None][position + 1]
        reads = [use for use in after if tree.line_of(use) is following and tree.is_read(use)]
        if is_once and dotted(made) == dotted(assignment(following)[0]) == value.value:
            method.edit({line: []} | dict.fromkeys([made, *reads], target.value))
            return True
    return False
