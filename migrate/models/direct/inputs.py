"""`input_dict[...]` becomes reads of the batch, preprocessed only where the code needs it."""

from __future__ import annotations

from typing import Any

import libcst as cst

from migrate.models.direct.flow import is_assigned_first
from migrate.models.direct.folding import UNFOLDED
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.tree import assignment, code, dotted, index_of, literal, method_call

_CONSTANTS = {"OBS": "obs", "CUR_OBS": "obs", "SEQ_LENS": "seq_lens"}
_ALWAYS_THERE = ("obs", "obs_flat", "prev_actions", "prev_rewards")
_VARIABLES = {"obs": ("obs", "inputs", "observation"), "obs_flat": ("flat_obs", "flat_inputs")}


def apply(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward"):
        name = method.parameters[0]
        is_whole = any(key is None for key, _ in _reads(method).values())
        for key, keeps_time in reversed(dict.fromkeys(_reads(method).values())):
            if key and (keeps_time or not is_whole):
                _rewrite(hierarchy, method, (key, keeps_time))
        if method.tree.uses(UNFOLDED):
            raise Bailout(f"{method} uses `{name}` as a whole, not just its columns")
        if is_whole:
            method.prepend(f"{name} = self.input_dict_from(batch)")


def column_key(node: Any) -> str | None:
    owner, _, name = dotted(node).rpartition(".")
    if owner.endswith(("SampleBatch", "Columns")):
        return _CONSTANTS.get(name, name.lower())
    return literal(node) if isinstance(literal(node), str) else None


def _reads(method: Method) -> dict[Any, tuple[str | None, bool]]:
    """Each read of a column -> its key, and whether it keeps its time axis.

    The key is None for a use that only the old `input_dict` as a whole can serve.
    """
    tree, found = method.tree, {}
    for use in tree.variables:
        if use.value not in (method.parameters[0], UNFOLDED):
            continue
        node = tree.parents[use]
        key = column_key(index_of(node)) if getattr(node, "value", None) is use else None
        if method_call(call := tree.parents[node], "get") is use and len(call.args) == 1:
            node, key = call, column_key(call.args[0].value)
            key = key if key in _ALWAYS_THERE else None
        is_added = key and tree.is_store(node) and key not in _VARIABLES
        if is_added or key == "is_training" or (key or "").startswith("state_in"):
            key = None
        found[node] = key, use.value == UNFOLDED
    return found


def _rewrite(hierarchy: Hierarchy, method: Method, group: tuple[str, bool]) -> None:
    (key, keeps_time), owner, tree = group, method.owner, method.tree
    nodes = [node for node, found in _reads(method).items() if found == group]
    if key == "obs" and not hierarchy.may_have_state and _is_image(method, nodes):
        text = f"batch[{owner.column('OBS')}]"
    elif key in _VARIABLES:
        text = "self.obs_from(batch)" if key == "obs" else "self.flat_obs_from(batch)"
    else:
        written = index_of(nodes[0]) or nodes[0].args[0].value
        text = f"batch[{owner.column('SEQ_LENS') if key == 'seq_lens' else code(written)}]"
    if hierarchy.may_have_state and not keeps_time and key != "seq_lens":
        text = f"self.fold_time({text})"

    first = tree.line_of(nodes[0])
    target, value = assignment(first)
    is_stored = any(map(tree.is_store, nodes))
    is_named = value is nodes[0] and first in method.statements and _is_constant(method, target)
    if not is_stored and (len(nodes) == 1 or key not in _VARIABLES):
        method.edit(dict.fromkeys(nodes, text))
    elif is_named and not is_stored:
        method.edit({nodes[0]: text} | dict.fromkeys(nodes[1:], target.value))
    else:
        name = method.free_name(*_VARIABLES[key])
        method.edit(dict.fromkeys(nodes, name))
        if not is_assigned_first(method.tree, method.tree.uses(name)):
            method.prepend(f"{name} = {text}")
    method.drop_self_assignments()


def _unconditional(tree: Any) -> list[Any]:
    return [line for line in tree.root.body.body if isinstance(line, cst.SimpleStatementLine)]


def _is_constant(method: Method, target: Any) -> bool:
    tree = method.tree
    return isinstance(target, cst.Name) and sum(map(tree.is_store, tree.uses(target.value))) == 1


def _is_image(method: Method, nodes: list[Any]) -> bool:
    """Four axes mean a Box of images, which the old stack left as it was."""
    tree, node = method.tree, nodes[0]
    while True:
        outer = tree.parents[node]
        call = tree.parents[outer]
        if method_call(call, "permute") is node:
            return len(call.args) == 4 and tree.line_of(call) in _unconditional(tree)
        if method_call(call, "float", "detach", "clone") is node:
            node = call
        elif isinstance(outer, cst.BinaryOperation) and isinstance(outer.right, cst.BaseNumber):
            node = outer
        elif isinstance(outer, cst.Assign) and tree.line_of(node) in _unconditional(tree):
            # Follow the variable to the next line that reads it.
            line, statements = tree.line_of(node), method.statements
            later = statements[statements.index(line) + 1 :]
            uses = [u for u in tree.uses(dotted(assignment(line)[0])) if tree.line_of(u) in later]
            reads = [u for u in uses if tree.is_read(u) and tree.line_of(u) is later[0]]
            if not reads:
                return False
            node = reads[0]
        else:
            return False
