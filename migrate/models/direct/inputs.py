"""`input_dict[...]` becomes reads of the batch, preprocessed only where the code needs it."""

from __future__ import annotations

from typing import Any

import libcst as cst

from migrate.models.direct.folding import UNFOLDED
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.tree import assignment, code, dotted, index_of, literal, method_call

_CONSTANTS = {"OBS": "obs", "CUR_OBS": "obs", "SEQ_LENS": "seq_lens"}
_ALWAYS_THERE = ("obs", "obs_flat", "prev_actions", "prev_rewards")
_VARIABLES = {"obs": ("obs", "inputs", "observation"), "obs_flat": ("flat_obs", "flat_inputs")}


def apply(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward"):
        groups: dict[tuple[str, bool], None] = dict.fromkeys(_reads(method).values())
        for group in reversed(groups):
            _rewrite(hierarchy, method, group)


def column_key(node: Any) -> str | None:
    owner, _, name = dotted(node).rpartition(".")
    if owner.endswith(("SampleBatch", "Columns")):
        return _CONSTANTS.get(name, name.lower())
    return literal(node) if isinstance(literal(node), str) else None


def _reads(method: Method) -> dict[Any, tuple[str, bool]]:
    """Each read of a column -> its key, and whether it keeps its time axis."""
    tree, found = method.tree, {}
    for use in tree.variables:
        if use.value not in (method.parameters[0], UNFOLDED):
            continue
        node = tree.parents[use]
        key = column_key(index_of(node)) if getattr(node, "value", None) is use else None
        if method_call(call := tree.parents[node], "get") is use and len(call.args) == 1:
            node, key = call, column_key(call.args[0].value)
            key = key if key in _ALWAYS_THERE else None
        if key is None:
            raise Bailout(f"{method} uses `{use.value}` as a whole, not just its columns")
        if key == "is_training" or key.startswith("state_in"):
            raise Bailout(f"{method} reads {key!r}, which only the old input has")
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
    if is_stored and key not in _VARIABLES:
        raise Bailout(f"{method} puts {key!r} into its input")
    if not is_stored and (len(nodes) == 1 or key not in _VARIABLES):
        method.edit(dict.fromkeys(nodes, text))
    elif is_named and not is_stored:
        method.edit({nodes[0]: text} | dict.fromkeys(nodes[1:], target.value))
    else:
        name = method.free_name(*_VARIABLES[key])
        method.edit(dict.fromkeys(nodes, name))
        method.prepend(f"{name} = {text}")
    method.drop(line for line in method.statements if _assigns_to_itself(line))


def _unconditional(tree: Any) -> list[Any]:
    return [line for line in tree.root.body.body if isinstance(line, cst.SimpleStatementLine)]


def _assigns_to_itself(line: Any) -> bool:
    target, value = assignment(line)
    return isinstance(target, cst.Name) and dotted(value) == target.value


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
