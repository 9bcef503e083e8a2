"""The state list becomes a dict, whose keys are the names that the model's own code used."""

from __future__ import annotations

import re
from typing import Any

import libcst as cst

from migrate.models.analysis.names import RENAMED_STATE_METHOD, STATE_METHOD
from migrate.models.direct.flow import is_assigned_first
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.tree import (
    Tree,
    assignment,
    code,
    dotted,
    elements,
    index_of,
    is_pure,
    literal,
    only,
    returned,
)

_AFFIXES = re.compile(r"^(new|next|prev|last)_|_(in|out|new|next|prev|[0nt])$|(?<=^[hc])[n0x]$")
_SAYS_NOTHING = {"", "self", "state"}
_ZEROS = re.compile(r"\w+\.zeros\([\w., ()]*\)")
#: What is left of a tensor after these is no longer that tensor.
_MEASURES = {"size", "shape", "dim", "device", "dtype", "sum", "mean", "max", "item"}


def drop_if_empty(hierarchy: Hierarchy) -> None:
    """A `get_initial_state` that returns `[]` says nothing."""
    methods = hierarchy.methods(RENAMED_STATE_METHOD)
    lists = [_written_out(method) for method in methods]
    if _is_only_defined(hierarchy) and all(found and not found[1] for found in lists):
        hierarchy.remove(RENAMED_STATE_METHOD, STATE_METHOD)


def apply(hierarchy: Hierarchy) -> None:
    if not hierarchy.may_have_state:
        for method in hierarchy.methods("forward"):
            _without_state(method)
        return
    if not hierarchy.methods(RENAMED_STATE_METHOD):
        raise Bailout("its state comes from a class that was left as it is")
    keys = _name_initial_state(hierarchy)
    for method in hierarchy.methods("forward"):
        _with_state(method, keys)


def _is_only_defined(hierarchy: Hierarchy) -> bool:
    """Whether nothing but the generated method calls `initial_state_list`."""
    callers = (method for method, tree in hierarchy.trees() if RENAMED_STATE_METHOD in tree.members)
    return all(method.name == STATE_METHOD for method in callers)


def _written_out(method: Method) -> tuple[Any, list[Any]] | None:
    """The list that is all the method returns, and its items."""
    statements, returns = method.statements, method.tree.returns()
    if len(returns) != 1 or only(statements[-1]) is not returns[0]:
        return None
    value: Any = returns[0].value
    if isinstance(value, cst.Name) and len(statements) > 1:
        target, assigned = assignment(statements[-2])
        value = assigned if dotted(target) == value.value else value
    items = elements(value)
    if isinstance(value, cst.BinaryOperation) and isinstance(value.operator, cst.Multiply):
        count, once = literal(value.right), elements(value.left)
        is_blank = once and all(map(_ZEROS.fullmatch, map(code, once)))
        items = once * count if once and is_blank and count in range(1, 5) else None
    return None if items is None else (value, items)


def _name_initial_state(hierarchy: Hierarchy) -> list[str] | None:
    first, *others = hierarchy.methods(RENAMED_STATE_METHOD)
    found = _written_out(first)
    inherits = all(first.owner.cls in m.owner.cls.ancestry for m in hierarchy.methods("forward"))
    if others or not found or not inherits or not _is_only_defined(hierarchy) or first.parameters:
        return None
    value, items = found
    keys = _names(hierarchy, items)
    entries = [(first.owner.quoted(key), code(x)) for key, x in zip(keys, items, strict=True)]
    text = first.owner.mapping(entries, first.column_of(value) + len("return "))
    last, line = first.statements[-1], first.tree.line_of(value)
    first.edit({last: []} | {line: f"return {text}"})
    hierarchy.remove(STATE_METHOD)
    first.replace(first.node.with_changes(name=cst.Name(STATE_METHOD)))
    return keys


def _names(hierarchy: Hierarchy, initial: list[Any]) -> list[str]:
    count = len(initial)
    guesses: list[list[Any]] = []
    for method in (*hierarchy.methods("forward"), *hierarchy.methods("forward_rnn")):
        tree, state = method.tree, [*method.parameters, "", ""][1]
        assigned = list(map(assignment, tree.find(cst.SimpleStatementLine)))
        guesses += [elements(target) or [] for target, value in assigned if dotted(value) == state]
        by_index = {
            literal(index_of(_root(value, stop=state))): target
            for target, value in reversed(assigned)
            if dotted(getattr(_root(value, stop=state), "value", None)) == state
        }
        guesses.append([by_index.get(i) for i in range(count)])
        guesses += [elements(x) or [] for node in tree.returns() for x in returned(node)[1:2]]
    for guess in (*guesses, initial):
        names = [_AFFIXES.sub("", dotted(_root(node))) for node in guess]
        is_import = any(member.external(_root(x)) for x in guess for member in hierarchy.members)
        is_telling = _SAYS_NOTHING.isdisjoint(names) and all(map(str.isidentifier, names))
        is_telling &= not is_import
        if len(names) == len(set(names)) == count and is_telling:
            return names
    return [f"state_{i:0{len(str(count - 1))}}" for i in range(count)]


def _root(node: Any, stop: str = "") -> Any:
    """`h` in `h[0]`, `h.squeeze(0)` and `torch.squeeze(h, 0)`; with `stop`, `state[0]`."""
    while True:
        if isinstance(node, cst.Subscript) and not (stop and dotted(node.value) == stop):
            node = node.value
        elif isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
            if node.func.attr.value in _MEASURES:
                return node
            is_function = dotted(node.func.value) in ("torch", "th", "F") and node.args
            node = node.args[0].value if is_function else node.func.value
        else:
            return node


def _without_state(method: Method) -> None:
    _, state, seq_lens = method.parameters
    states = [returned(node)[1] for node in method.tree.returns()]
    if not all(map(is_pure, states)):
        raise Bailout(f"{method} computes a state but declares none")
    method.edit(dict.fromkeys(states, "None"))
    for name, nothing in ((state, "[]"), (seq_lens, "None")):
        tree = method.tree
        uses = tree.uses(name)
        if all(isinstance(tree.parents[use], cst.Arg) for use in uses):
            method.edit(dict.fromkeys(uses, nothing))
        elif not is_assigned_first(tree, uses):
            method.prepend(f"{name} = {nothing}")


def _with_state(method: Method, keys: list[str] | None) -> None:
    owner, (_, state, seq_lens) = method.owner, method.parameters
    state_in = f"batch[{owner.column('STATE_IN')}]"
    # The old stack took `[]` for the list that it had passed in, as that list then was.
    states = [returned(node)[1] for node in method.tree.returns()]
    if empty := [node for node in states if elements(node) == []]:
        if method.tree.is_rebound(state):
            raise Bailout(f"{method} replaces its state and then returns none")
        method.edit(dict.fromkeys(empty, state))
    is_dict = keys is not None and _reads_by_position(method.tree, state, len(keys))

    def item(position: int) -> str:
        return f"{state}[{owner.quoted((keys or [])[position])}]"

    if is_dict:
        tree = method.tree
        indexed = [tree.parents[u] for u in tree.uses(state) if index_of(tree.parents[u])]
        method.edit({node: item(literal(index_of(node))) for node in indexed})

    changes = {}
    for node in method.tree.returns():
        new = returned(node)[1]
        items, used = elements(new), method.column_of(node) + len("    Columns.STATE_OUT: ,")
        if dotted(new) == state and is_dict:
            changes[new] = state_in
        elif keys and items and len(items) == len(keys):
            entries = [(owner.quoted(key), code(x)) for key, x in zip(keys, items, strict=True)]
            changes[new] = owner.mapping(entries, used)
        else:
            is_copy = isinstance(new, cst.Call) and dotted(new.func) == "list" and new.args
            values = code(new.args[0].value if is_copy else new)
            changes[new] = f"self.as_state_out(batch, {values})"
    method.edit(changes)

    tree = method.tree
    if is_dict and keys:
        everything = ", ".join(map(item, range(len(keys))))
        whole = [use for use in tree.uses(state) if not index_of(tree.parents[use])]
        method.edit({x: everything if _is_unpacked(tree, x) else f"[{everything}]" for x in whole})
    checks = [n for n in method.tree.find(cst.Assert) if code(n.test) == f"{seq_lens} is not None"]
    method.edit({method.tree.line_of(node): [] for node in checks})
    for name, value in (
        (seq_lens, f"batch[{owner.column('SEQ_LENS')}]"),
        (state, state_in if is_dict else f"list({state_in}.values())"),
    ):
        if not is_assigned_first(method.tree, method.tree.uses(name)):
            method.prepend(f"{name} = {value}")


def _reads_by_position(tree: Tree, state: str, count: int) -> bool:
    """Whether the list is never replaced, and never seen whole if an item is."""
    uses = tree.uses(state)
    indexed = [tree.parents[use] for use in uses if isinstance(tree.parents[use], cst.Subscript)]
    whole = [use for use in uses if tree.parents[use] not in indexed]
    states = [returned(node)[1] for node in tree.returns()]
    # Code that gets hold of the list may edit it, which a later use would show.
    is_lent = any(use not in states and not _is_unpacked(tree, use) for use in whole)
    is_edited = any(map(tree.is_store, indexed)) or (is_lent and len(uses) > 1)
    return (
        not tree.is_rebound(state)
        and all(literal(index_of(node)) in range(-count, count) for node in indexed)
        and not (is_edited and whole)
        and not any(isinstance(tree.parents[use], cst.Attribute) for use in whole)
    )


def _is_unpacked(tree: Tree, use: cst.Name) -> bool:
    target, value = assignment(tree.line_of(use))
    return value is use and len(elements(target) or ()) > 1
