"""Time that is folded into the batch axis and at once unfolded again is left alone."""

from __future__ import annotations

import re
from typing import Any

import libcst as cst

from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.direct.hierarchy import Hierarchy, Method
from migrate.models.direct.tree import (
    Tree,
    assignment,
    bind_arguments,
    code,
    dotted,
    elements,
    index_of,
    is_pure,
    literal,
    method_call,
    only,
    operand,
    returned,
)

#: Stands for `input_dict` with its time axis, until the pass over the inputs.
UNFOLDED = "_input_dict_over_time"
UNFOLD_ARGUMENTS = ("padded_inputs", "seq_lens", "framework", "time_major", "max_seq_len")


def drop_dead_checks(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward"):
        _drop_seq_lens_checks(method)


def apply(hierarchy: Hierarchy) -> None:
    if not hierarchy.may_have_state:
        return
    for method in hierarchy.methods("forward"):
        while _cancel_a_fold(method):
            pass
        _keep_time_in_logits(method)
    critics = hierarchy.methods("value_function")
    # A subclass may go on computing with its parent's rows.
    for method in () if any("super" in code(x.node) for x in critics) else critics:
        values = [node.value for node in method.tree.returns() if node.value]
        inner = {value: without_flattening(method, value, rank=1) for value in values}
        method.edit(
            {old: f"{operand(new)}.squeeze(-1)" for old, new in inner.items() if new is not old}
        )


def without_flattening(method: Method, node: Any, rank: int = 2) -> Any:
    """`x` for `x.reshape(-1, n)`, or at rank 1 for `x.reshape(-1)`. The base class sets shapes."""
    if not isinstance(node, cst.Call) or any(arg.keyword or arg.star for arg in node.args):
        return node
    arguments = [arg.value for arg in node.args]
    if method.owner.external(node.func) == "torch.reshape" and arguments:
        inner, shape = arguments[0], arguments[1:]
    elif receiver := method_call(node, "reshape", "view"):
        inner, shape = receiver, arguments
    else:
        return node
    if len(shape) == 1:
        shape = elements(shape[0]) or shape
    is_flat = len(shape) == rank and literal(shape[0]) == -1 and all(map(is_pure, shape))
    return inner if is_flat else node


def _keep_time_in_logits(method: Method) -> None:
    for number in range(len(method.tree.returns())):
        tree = method.tree
        line = tree.line_of(tree.returns()[number])
        logits, *rest = returned(only(line))
        if (inner := without_flattening(method, logits)) is not logits:
            method.edit({logits: inner})
        elif isinstance(logits, cst.Name) and not any(Tree(x).uses(logits.value) for x in rest):
            block = list(tree.parents[line].body)
            before = block[block.index(line) - 1] if block[0] is not line else None
            target, value = assignment(before)
            inner = without_flattening(method, value)
            if dotted(target) == logits.value and inner is not value:
                method.edit({before: []} if dotted(inner) == logits.value else {value: inner})


def _drop_seq_lens_checks(method: Method) -> None:
    """It is never an array."""
    seq_lens = re.escape(method.parameters[2])
    dead = [
        line
        for line in method.statements
        if isinstance(line, cst.If)
        and not line.orelse
        and re.fullmatch(rf"isinstance\({seq_lens}, (np|numpy)\.ndarray\)", code(line.test))
    ]
    method.drop(dead)


def _cancel_a_fold(method: Method) -> bool:
    tree, (input_dict, _, seq_lens) = method.tree, method.parameters[:3]
    if tree.is_rebound(seq_lens) or tree.is_rebound(input_dict):
        return False
    if any(tree.is_store(tree.parents[use]) for use in tree.uses(input_dict)):
        return False
    for call in tree.find(cst.Call):
        given = bind_arguments(call, UNFOLD_ARGUMENTS)
        if method.owner.external(call.func) != f"{RUNTIME}.add_time_dimension" or not given:
            continue
        rows: Any = given.get("padded_inputs")
        if code(given.get("time_major", cst.Name("False"))) != "False":
            continue
        length, length_line = _resolved(method, given.get("max_seq_len"))
        source, source_line = _resolved(method, rows)
        if not (use := _read_of(input_dict, source)) or _may_be_edited(tree, use):
            continue
        if length is None:
            if dotted(given.get("seq_lens")) != seq_lens:
                continue
        elif not _is_sequence_length(code(length), code(rows), seq_lens):
            continue
        # Whatever else reads the variable needs it folded.
        allowed = [call, source_line, length_line]
        readers = [
            use
            for name, line in ((rows, source_line), (given.get("max_seq_len"), length_line))
            if line
            for use in tree.uses(name.value)  # type: ignore[union-attr]
        ]
        if not all(any(outer in allowed for outer in tree.around(use)) for use in readers):
            continue
        unfolded = Tree(source).edited({use: UNFOLDED})
        method.edit({call: unfolded} | {line: [] for line in (source_line, length_line) if line})
        return True
    return False


def _resolved(method: Method, node: Any) -> tuple[Any, Any]:
    """For a variable with one assignment, at the top level: its value and that line."""
    tree = method.tree
    stores = list(filter(tree.is_store, tree.uses(dotted(node))))
    if len(stores) == 1 and (line := tree.line_of(stores[0])) in method.statements:
        target, value = assignment(line)
        if target is stores[0]:
            return value, line
    return node, None


def _read_of(input_dict: str, node: Any) -> cst.Name | None:
    """`input_dict` in `input_dict["obs"]["key"].float()`, which acts alike on any leading axes."""
    node = method_call(node, "float") or node
    if not isinstance(node, cst.Subscript):
        return None
    while isinstance(literal(index_of(node)), str) and isinstance(node.value, cst.Subscript):
        node = node.value
    return node.value if dotted(node.value) == input_dict and index_of(node) else None


def _may_be_edited(tree: Tree, use: cst.Name) -> bool:
    """Whether other code gets at a dict on the way to this part, and so could replace the part."""

    def path(node: Any) -> tuple[list[str], Any]:
        keys = []
        while (index := index_of(tree.parents[node])) and tree.parents[node].value is node:
            # `SampleBatch.OBS` is "obs"; a computed key could be any.
            keys.append(literal(index) or ("obs" if dotted(index).endswith("OBS") else "?"))
            node = tree.parents[node]
        return keys, node

    wanted, _ = path(use)
    for keys, node in (path(other) for other in tree.uses(use.value) if other is not use):
        is_on_the_way = all(a in (b, "?") for a, b in zip(keys, wanted, strict=False))
        is_replaced = len(keys) == len(wanted) and tree.is_store(node)
        if is_on_the_way and (len(keys) < len(wanted) or is_replaced):
            return True
    return False


def _is_sequence_length(text: str, rows: str, seq_lens: str) -> bool:
    def lengths_of(name: str) -> list[str]:
        return [f"{name}.shape[0]", f"{name}.size(0)", f"len({name})"]

    ratios = [f"{a}//{b}" for a in lengths_of(rows) for b in lengths_of(seq_lens)]
    return text.replace(" ", "") in (*ratios, f"{seq_lens}.max()", f"{seq_lens}.max().item()")
