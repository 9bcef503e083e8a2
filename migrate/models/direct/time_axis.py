"""Lets a forward pass keep its time axis from the batch to the logits.

A legacy model got rows of `[B*T, ...]`, unfolded them for its memory and folded them again. All of
that can go if whatever it does to rows acts alike on `[B, T, ...]`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable
from enum import Enum, auto
from itertools import combinations
from typing import Any

import libcst as cst

from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.direct import layers
from migrate.models.direct.folding import UNFOLD_ARGUMENTS, UNFOLDED, without_flattening
from migrate.models.direct.hierarchy import Hierarchy, Method
from migrate.models.direct.inputs import column_key
from migrate.models.direct.tree import (
    Tree,
    assignment,
    bind_arguments,
    code,
    dotted,
    elements,
    index_of,
    literal,
    only,
    operand,
)
from migrate.source.scopes import last_part

_ELEMENTWISE = set(
    """
    abs add bool clamp clamp_max clamp_min clip clone contiguous detach double elu eq exp float
    full_like gelu leaky_relu log logical_and logical_not logical_or long masked_fill masked_fill_
    maximum minimum mul nan_to_num ne ones_like relu sigmoid silu softplus sub tanh to type type_as
    where zeros_like
    """.split()
)
_ALONG_AN_AXIS = {"cat", "concat", "log_softmax", "softmax", "unsqueeze"}
_MOST_FOLDS = 4


class Layout(Enum):
    #: It does not depend on the batch.
    FIXED = auto()
    #: It was `[B*T, ...]`, and becomes `[B, T, ...]`.
    ROWS = auto()
    #: `[B, T, F]`, before and after.
    SEQUENCE = auto()
    #: The number of steps, T.
    STEPS = auto()
    #: Anything else that stays as it was.
    OTHER = auto()
    #: Rows on some paths only.
    UNCLEAR = auto()


class _NeedsRows(Exception):
    pass


def apply(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward") if hierarchy.may_have_state else ():
        calls = method.tree.find(cst.Call)
        folds = [call for call in calls if without_flattening(method, call) is not call]
        counts = range(len(folds) + 1) if len(folds) <= _MOST_FOLDS else ()
        for kept in (kept for count in counts for kept in combinations(folds, count)):
            walk = _Walk(hierarchy, method, kept)
            try:
                walk.block(method.statements)
            except _NeedsRows:
                continue
            lines = {method.tree.line_of(node) for node in walk.edits}
            outer = (x for x in lines if lines.isdisjoint(method.tree.around(x)))
            method.edit({line: line.visit(walk) for line in outer})
            method.drop_self_assignments()
            break


class _Walk(cst.CSTTransformer):
    """Works out each value's layout. Then, as a transformer, it makes the edits that it noted."""

    def __init__(self, hierarchy: Hierarchy, method: Method, kept: Collection[cst.Call]) -> None:
        self.method, self.kept = method, kept
        self.input_dict, _, self.seq_lens = method.parameters
        self.layouts = dict.fromkeys([*method.parameters, UNFOLDED], Layout.OTHER)
        self.layouts[self.input_dict] = Layout.ROWS
        self.built = layers.values_by_attribute(hierarchy)
        self.helpers = {other.name for other in hierarchy.methods()}
        self.edits: dict[Any, Callable[[Any], Any]] = {}

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        return self.edits.get(original_node, lambda same: same)(updated_node)

    def block(self, statements: Iterable[Any]) -> None:
        for line in statements:
            small, (target, value) = only(line), assignment(line)
            if isinstance(line, cst.If):
                self._branch(line)
            elif isinstance(small, cst.Return):
                logits, *others = elements(small.value) or []
                self.of(logits)
                self._without_rows(others)
            elif isinstance(small, cst.AugAssign):
                self._assign(small.target, self._elementwise([small.target, small.value]))
            elif target is None:
                self._without_rows([line])
            elif elements(target):
                self._unpack(elements(target) or [], value)
            else:
                self._assign(target, self.of(value))

    def _branch(self, line: Any) -> None:
        self._without_rows([line.test])
        before = dict(self.layouts)
        self.block(line.body.body)
        first, self.layouts = self.layouts, before
        if other := line.orelse:
            self.block([other] if isinstance(other, cst.If) else other.body.body)
        for name, layout in first.items():
            if len(both := {layout, self.layouts.setdefault(name, layout)}) > 1:
                has_rows = both & {Layout.ROWS, Layout.UNCLEAR}
                self.layouts[name] = Layout.UNCLEAR if has_rows else Layout.OTHER

    def _unpack(self, targets: list[Any], value: Any) -> None:
        if len(values := elements(value) or []) == len(targets):
            layouts = list(map(self.of, values))
        else:
            if self.of(value) is Layout.ROWS:
                raise _NeedsRows
            is_rnn = self._calls(value, layers.is_batch_first_rnn)
            layouts = [Layout.SEQUENCE if is_rnn else Layout.OTHER, *[Layout.OTHER] * len(targets)]
        for target, layout in zip(targets, layouts, strict=False):
            self._assign(target, layout)

    def _assign(self, target: Any, layout: Layout) -> None:
        if isinstance(target, cst.Subscript) and self.of(target.value) is Layout.ROWS:
            is_masked = self._is_rows(index_of(target)) and layout is Layout.FIXED
            if not (is_masked or (self.of(target) is layout and column_key(index_of(target)))):
                raise _NeedsRows
        elif layout is Layout.ROWS and not isinstance(target, cst.Name):
            raise _NeedsRows  # Other methods may read it.
        elif dotted(target):
            self.layouts[dotted(target)] = layout
        else:
            self._without_rows([target])

    def _is_rows(self, node: Any) -> bool:
        return node is not None and self.of(node) is Layout.ROWS

    def _without_rows(self, nodes: Iterable[Any]) -> Layout:
        """For code that is not understood. It may only look at the width or the type of rows."""
        found = set()
        for tree in map(Tree, nodes):
            for node in (*tree.variables, *tree.attributes()):
                name, outer = dotted(node), tree.parents[node]
                if tree.parents[node] and tree.is_store(node):
                    if self.layouts.get(name) is Layout.ROWS:
                        raise _NeedsRows
                    self.layouts[name] = Layout.OTHER
                layout = self._named(name)
                if layout in (Layout.ROWS, Layout.UNCLEAR):
                    if dotted(getattr(outer, "attr", None)) not in ("device", "dtype"):
                        raise _NeedsRows
                elif name != "self":
                    found.add(layout)
        return Layout.FIXED if found <= {Layout.FIXED} else Layout.OTHER

    def _named(self, name: str) -> Layout:
        attribute = name.removeprefix("self.") if name.startswith("self.") else ""
        writers = {method.name for method, _ in self.built.get(attribute, ())}
        may_change = writers - {"__init__"} or attribute in self.helpers
        return self.layouts.get(name, Layout.OTHER if may_change else Layout.FIXED)

    def of(self, node: Any) -> Layout:
        if isinstance(node, cst.Name) or dotted(node) in self.layouts:
            if dotted(node) == self.input_dict:
                self.edits[node] = lambda name: name.with_changes(value=UNFOLDED)
            if (layout := self._named(dotted(node))) is Layout.UNCLEAR:
                raise _NeedsRows
            return layout
        if isinstance(node, cst.BinaryOperation):
            if isinstance(node.operator, cst.MatrixMultiply):
                return self._without_rows([node])
            return self._steps(node) or self._elementwise([node.left, node.right])
        if isinstance(node, cst.UnaryOperation) and not isinstance(node.operator, cst.Not):
            return self.of(node.expression)
        if isinstance(node, cst.Comparison):
            operators = (type(x.operator).__name__ for x in node.comparisons)
            if {"In", "NotIn", "Is", "IsNot"}.isdisjoint(operators):
                return self._elementwise([node.left, *(x.comparator for x in node.comparisons)])
        if isinstance(node, cst.Subscript):
            return self._item(node)
        return self._call(node) if isinstance(node, cst.Call) else self._without_rows([node])

    def _elementwise(self, operands: Iterable[Any]) -> Layout:
        found = set(map(self.of, operands)) - {Layout.FIXED}
        if Layout.ROWS in found and len(found) > 1:
            raise _NeedsRows
        if len(found) > 1 or Layout.STEPS in found:
            return Layout.OTHER
        return found.pop() if found else Layout.FIXED

    def _steps(self, node: cst.BinaryOperation) -> Layout | None:
        def measured(length: cst.CSTNode) -> str:
            match = re.fullmatch(r"(\w+)\.(shape\[0\]|size\(0\))|len\((\w+)\)", code(length))
            return match[1] or match[3] if match else ""

        rows, is_ratio = measured(node.left), isinstance(node.operator, cst.FloorDivide)
        if is_ratio and measured(node.right) == self.seq_lens and rows != self.input_dict:
            if self.layouts.get(rows) is Layout.ROWS:
                self.edits[node] = lambda _: cst.parse_expression(f"{rows}.shape[1]")
                return Layout.STEPS
        return None

    def _item(self, node: cst.Subscript) -> Layout:
        if dotted(getattr(node.value, "attr", None)) == "shape" and literal(index_of(node)) == -1:
            self.of(node.value.value)  # type: ignore[attr-defined]
            return Layout.FIXED
        if self._calls(node.value, layers.is_batch_first_rnn) and literal(index_of(node)) == 0:
            self.of(node.value)
            return Layout.SEQUENCE
        if (layout := self.of(node.value)) is not Layout.ROWS:
            is_fixed = self._without_rows(node.slice) is layout is Layout.FIXED
            return Layout.FIXED if is_fixed else Layout.OTHER
        first, *rest = node.slice
        if key := column_key(index_of(node)):
            if key in ("seq_lens", "is_training") or key.startswith("state_"):
                raise _NeedsRows
        elif self._without_rows(rest) is not Layout.FIXED or code(first.slice) not in (":", "..."):
            raise _NeedsRows
        elif code(first.slice) == ":":
            self.edits[node] = lambda new: new.with_changes(slice=[new.slice[0], *new.slice])
        return Layout.ROWS

    def _calls(self, node: Any, is_of_kind: Callable[[Method, Any], bool]) -> bool:
        owner, _, name = dotted(getattr(node, "func", None)).partition(".")
        built = self.built.get(name) if owner == "self" else None
        return bool(built and all(is_of_kind(*pair) for pair in built))

    def _call(self, call: cst.Call) -> Layout:
        external, arguments = self.method.owner.external(call.func), [x.value for x in call.args]
        if any(argument.star for argument in call.args):
            return self._without_rows([call])
        if external == f"{RUNTIME}.add_time_dimension":
            return self._unfold(call)
        if self._calls(call, layers.acts_on_last_axis) and len(arguments) == 1:
            return self._elementwise(arguments)
        name = last_part(external) or dotted(getattr(call.func, "attr", None))
        if not external and name and dotted(call.func.value) != "self":  # type: ignore[attr-defined]
            arguments.insert(0, call.func.value)  # type: ignore[attr-defined]
        elif not external.startswith("torch.") or not arguments:
            return self._unknown([call.func, *arguments])
        if name in _ELEMENTWISE:
            return self._elementwise(arguments)
        if name in _ALONG_AN_AXIS and len(arguments) == 2 and literal(arguments[1]):
            return self._along(*arguments)
        if name in ("reshape", "view"):
            return self._reshape(call, arguments)
        return self._unknown(arguments)

    def _unknown(self, parts: list[Any]) -> Layout:
        """A call that may do anything with these."""
        found = set(map(self.of, parts))
        if Layout.ROWS in found:
            raise _NeedsRows
        return Layout.FIXED if found == {Layout.FIXED} else Layout.OTHER

    def _along(self, tensors: Any, axis: Any) -> Layout:
        layouts = set(map(self.of, elements(tensors) or [tensors]))
        if Layout.ROWS not in layouts:
            return Layout.OTHER
        if len(layouts) > 1:
            raise _NeedsRows
        if literal(axis) > 0:
            self.edits[axis] = lambda _: cst.Integer(str(literal(axis) + 1))
        return Layout.ROWS

    def _reshape(self, call: cst.Call, arguments: list[Any]) -> Layout:
        """It gives the same for rows in either layout."""
        layout, *sizes = map(
            self.of, [arguments[0], *(x for a in arguments[1:] for x in elements(a) or [a])]
        )
        if Layout.ROWS in sizes:
            raise _NeedsRows
        inner = without_flattening(self.method, call)
        if layout is not Layout.SEQUENCE or inner is call or call in self.kept:
            return Layout.OTHER
        self.edits[call] = lambda new: without_flattening(self.method, new)
        return Layout.ROWS

    def _unfold(self, call: cst.Call) -> Layout:
        given = bind_arguments(call, UNFOLD_ARGUMENTS) or {}
        if not self._is_rows(given.get("padded_inputs")):
            self._without_rows(
                x.value for x in call.args if x.value is not given.get("padded_inputs")
            )
            return Layout.OTHER
        if length := given.get("max_seq_len"):
            longest = re.fullmatch(rf"{self.seq_lens}\.max\(\)(\.item\(\))?", code(length))
            is_whole = bool(longest) or self.of(length) is Layout.STEPS
        else:
            is_whole = dotted(given.get("seq_lens")) == self.seq_lens
        is_whole &= not self.method.tree.is_rebound(self.seq_lens)
        if not is_whole or code(given.get("time_major", cst.Name("False"))) != "False":
            raise _NeedsRows
        self.edits[call] = lambda new: _atom(
            (bind_arguments(new, UNFOLD_ARGUMENTS) or {})["padded_inputs"],
            self.method.tree.parents[call],
        )
        return Layout.OTHER


def _atom(node: cst.BaseExpression, parent: cst.CSTNode) -> cst.BaseExpression:
    return (
        node
        if isinstance(parent, (cst.Assign, cst.Arg)) and "\n" not in code(node)
        else cst.parse_expression(operand(node))
    )
