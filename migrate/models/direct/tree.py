"""Finds and replaces nodes in a small libcst tree, without the cost of a full visit."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import Any, TypeVar

import libcst as cst

from migrate.models.direct.comments import lost_comments
from migrate.source.scopes import last_part

N = TypeVar("N", bound=cst.CSTNode)
#: What takes a node's place. For a statement, any number of statements.
Changes = Mapping[Any, Any]

_LAYOUT = ("whitespace", "comma", "semicolon", "dot", "equal", "leading_lines", "footer", "header")
_BRACKETS = ("lpar", "rpar", "lbracket", "rbracket", "lbrace", "rbrace")
_SEQUENCES = (cst.Tuple, cst.List, cst.Element, cst.StarredElement)
_TARGET_HOLDERS = (
    cst.AssignTarget,
    cst.AnnAssign,
    cst.AugAssign,
    cst.For,
    cst.CompFor,
    cst.NamedExpr,
    cst.Del,
)
_INNER_SCOPES = (cst.FunctionDef, cst.Lambda, cst.ClassDef, cst.GeneratorExp)
_NO_MODULE = cst.Module([])


@cache
def _code_fields(kind: Any) -> tuple[str, ...]:
    names = (field.name for field in dataclasses.fields(kind))
    return tuple(n for n in names if n not in _BRACKETS and not any(part in n for part in _LAYOUT))


def _children(node: Any) -> Iterator[cst.CSTNode]:
    for name in _code_fields(type(node)):  # type: ignore[arg-type]
        value = getattr(node, name)
        if isinstance(value, (list, tuple)):
            yield from value
        elif hasattr(value, "with_changes"):  # `isinstance` is slow on libcst's abstract classes.
            yield value


def code(node: cst.CSTNode) -> str:
    return _NO_MODULE.code_for_node(node)


def dotted(node: object) -> str:
    """`a.b.c` as text, or "" for any other expression."""
    if isinstance(node, cst.Name):
        return node.value
    if isinstance(node, cst.Attribute) and (head := dotted(node.value)):
        return f"{head}.{node.attr.value}"
    return ""


def literal(node: object) -> Any:
    """The value of a plain string or whole number, else None."""
    if isinstance(node, (cst.SimpleString, cst.Integer)):
        return node.evaluated_value
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        number = literal(node.expression)
        return -number if isinstance(number, int) else None
    return None


def index_of(node: object) -> cst.BaseExpression | None:
    """`i` in `x[i]`."""
    if isinstance(node, cst.Subscript) and len(node.slice) == 1:
        index = node.slice[0].slice
        return index.value if isinstance(index, cst.Index) else None
    return None


def elements(node: object) -> list[cst.BaseExpression] | None:
    """The items of a list or tuple that is written out."""
    if isinstance(node, (cst.List, cst.Tuple)):
        if all(isinstance(element, cst.Element) for element in node.elements):
            return [element.value for element in node.elements]
    return None


def positional(function: cst.FunctionDef) -> list[cst.Param]:
    return [*function.params.posonly_params, *function.params.params]


def returned(node: cst.Return) -> list[Any]:
    """The items in `return a, b`."""
    return elements(node.value) or []


def only(statement: object) -> Any:
    """The one statement on a line, or None."""
    is_single = isinstance(statement, cst.SimpleStatementLine) and len(statement.body) == 1
    return statement.body[0] if is_single else None  # type: ignore[attr-defined]


def assignment(statement: object) -> tuple[Any, Any]:
    """The target and value of a line `target = value`, or two Nones."""
    small = only(statement)
    if isinstance(small, cst.Assign) and len(small.targets) == 1:
        return small.targets[0].target, small.value
    if isinstance(small, cst.AnnAssign) and small.value:
        return small.target, small.value
    return None, None


def operand(node: cst.BaseExpression) -> str:
    """Its code, fit to stand before a dot."""
    is_atom = isinstance(node, (cst.Name, cst.Attribute, cst.Call, cst.Subscript)) or node.lpar
    return code(node) if is_atom else f"({code(node)})"


def method_call(node: object, *names: str) -> cst.BaseExpression | None:
    """`x` in `x.name(...)`."""
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
        return node.func.value if node.func.attr.value in names else None
    return None


def bind_arguments(call: cst.Call, names: Sequence[str]) -> dict[str, Any] | None:
    """Each argument under its parameter's name, or None if one is starred or has no place."""
    bound = {}
    for position, argument in enumerate(call.args):
        name = argument.keyword.value if argument.keyword else [*names[position:], ""][0]
        if argument.star or name not in names:
            return None
        bound[name] = argument.value
    return bound


class Tree:
    def __init__(self, root: Any, shallow: bool = False) -> None:
        """`shallow` leaves out the inside of functions."""
        self.root = root
        self.parents: dict[Any, Any] = {root: None}
        #: Statement by statement, in the order of the code.
        self.nodes: list[Any] = []
        stack = [root]
        while stack:
            self.nodes.append(node := stack.pop())
            is_closed = shallow and isinstance(node, cst.FunctionDef)
            children = [] if is_closed else list(_children(node))
            self.parents.update(dict.fromkeys(children, node))
            stack += reversed(children)

    def find(self, kind: type[N]) -> list[N]:
        return [node for node in self.nodes if type(node) is kind]

    def around(self, node: cst.CSTNode) -> Iterator[Any]:
        while (node := self.parents[node]) is not None:
            yield node

    @cached_property
    def variables(self) -> list[cst.Name]:
        """The names in the code that are not attributes, keywords or the root's parameters."""

        def is_variable(name: cst.Name) -> bool:
            parent = self.parents[name]
            if isinstance(parent, cst.Param) and parent.name is name:
                return self.parents[self.parents[parent]] is not self.root
            labels = (getattr(parent, "attr", None), getattr(parent, "keyword", None))
            return name not in labels and name is not getattr(self.root, "name", None)

        return [x for x in self.find(cst.Name) if is_variable(x) and not self._is_another_self(x)]

    def _is_another_self(self, name: cst.Name) -> bool:
        """That of a class which is defined inside the root."""
        return name.value == "self" and any(
            isinstance(outer, cst.FunctionDef)
            and outer is not self.root
            and any(param.name.value == "self" for param in positional(outer))
            for outer in self.around(name)
        )

    @cached_property
    def members(self) -> set[str]:
        """The names of the attributes that it takes, of whatever object."""
        return {node.attr.value for node in self.find(cst.Attribute)}

    def uses(self, name: str) -> list[cst.Name]:
        return [variable for variable in self.variables if variable.value == name]

    def attributes(self, name: str | None = None) -> list[cst.Attribute]:
        """Every `self.name`."""
        return [node for node in self._of_self if name in (None, node.attr.value)]

    @cached_property
    def _of_self(self) -> list[cst.Attribute]:
        parents = (self.parents[name] for name in self.uses("self"))
        return [parent for parent in parents if isinstance(parent, cst.Attribute)]

    def stored_attributes(self) -> list[cst.Attribute]:
        return list(filter(self.is_store, self._of_self))

    def is_store(self, node: cst.CSTNode) -> bool:
        while isinstance(self.parents[node], _SEQUENCES):
            node = self.parents[node]
        parent = self.parents[node]
        if isinstance(parent, _TARGET_HOLDERS):
            return parent.target is node
        named = (cst.AsName, cst.Param, cst.ImportAlias, cst.NameItem, cst.FunctionDef, cst.MatchAs)
        return isinstance(parent, named) and parent.name is node

    def is_read(self, node: cst.CSTNode) -> bool:
        return not self.is_store(node) or isinstance(self.parents[node], (cst.AugAssign, cst.Del))

    def is_rebound(self, name: str) -> bool:
        return any(map(self.is_store, self.uses(name)))

    def runs_later(self, node: cst.CSTNode) -> bool:
        """Whether it stands in a function or generator of its own."""
        return any(isinstance(n, _INNER_SCOPES) and n is not self.root for n in self.around(node))

    def line_of(self, node: cst.CSTNode) -> Any:
        """The innermost statement around it that stands in a block."""
        while not isinstance(self.parents[node], (cst.IndentedBlock, type(None))):
            node = self.parents[node]
        return node

    def returns(self) -> list[cst.Return]:
        return [node for node in self.find(cst.Return) if not self.runs_later(node)]

    def edited(self, changes: Changes, keep_comments: bool = True) -> Any:
        """The root with these changes. A comment that they drop moves to a line of its own."""
        affected = {outer for node in changes for outer in self.around(node)}
        lines = {self.line_of(node) for node in changes if keep_comments}

        def rebuilt(node: Any) -> Any:
            if node in changes:
                return _in_brackets_of(node, self._requoted(node, changes[node]))
            if node not in affected:
                return node
            if isinstance(node, cst.IndentedBlock):
                return _block(node, [(old, rebuilt(old)) for old in node.body], lines)
            updates = {}
            for name in _code_fields(type(node)):  # type: ignore[arg-type]
                value = getattr(node, name)
                if isinstance(value, (list, tuple)):
                    updates[name] = [rebuilt(item) for item in value]
                elif isinstance(value, cst.CSTNode):
                    updates[name] = rebuilt(value)
            return node.with_changes(**updates)

        return rebuilt(self.root)

    def _requoted(self, node: cst.CSTNode, new: Any) -> Any:
        """Before Python 3.12, code in an f-string cannot use that string's own quotes."""
        for outer in self.around(node) if isinstance(new, str) else ():
            if isinstance(outer, cst.FormattedString):
                return new.replace(outer.end, "'" if outer.end == '"' else '"')
        return new


def _in_brackets_of(old: Any, new: Any) -> Any:
    if isinstance(new, str):
        is_expression = isinstance(old, cst.BaseExpression)
        new = cst.parse_expression(new) if is_expression else [cst.parse_statement(new)]
    elif isinstance(new, cst.BaseExpression):
        new = new.deep_clone()  # A tree tells its nodes apart by identity.
    if isinstance(new, cst.BaseExpression) and getattr(old, "lpar", None) and not new.lpar:
        return new.with_changes(lpar=old.lpar, rpar=old.rpar)
    return new


def _block(block: cst.IndentedBlock, pairs: list[tuple[Any, Any]], changed: set[Any]) -> Any:
    body: list[Any] = []
    carried: list[cst.EmptyLine] = []
    for old, new in pairs:
        new = list(new) if isinstance(new, list) else [new]
        if old in changed:
            if not any(statement.leading_lines for statement in new):
                carried = _joined(carried, old.leading_lines)
                old = old.with_changes(leading_lines=[])
            if new and _keeps_end_comment(old, new):
                new[-1] = new[-1].with_changes(trailing_whitespace=old.trailing_whitespace)
            lost = lost_comments([old], new)
            if new and lost:
                new[0] = new[0].with_changes(leading_lines=[*new[0].leading_lines, *lost])
            else:
                carried += lost
        for statement in new:
            lines = _joined(carried, statement.leading_lines)
            if carried and not body:
                lines = lines[next((i for i, x in enumerate(lines) if x.comment), len(lines)) :]
            body.append(statement.with_changes(leading_lines=lines) if carried else statement)
            carried = []
    while carried and not carried[-1].comment:
        carried.pop()
    if not body:
        return block.with_changes(body=[cst.SimpleStatementLine([cst.Pass()], carried)])
    return block.with_changes(body=body, footer=[*carried, *block.footer])


def _keeps_end_comment(old: Any, new: list[Any]) -> bool:
    lines = (old, new[-1])
    return all(isinstance(line, cst.SimpleStatementLine) for line in lines) and not any(
        getattr(line, "trailing_whitespace", None) and line.trailing_whitespace.comment
        for line in new
    )


def _joined(first: list[cst.EmptyLine], second: Sequence[cst.EmptyLine]) -> list[cst.EmptyLine]:
    if first and second and not (first[-1].comment or second[0].comment):
        first = first[:-1]  # Two blank lines would meet.
    return [*first, *second]


def is_pure(node: cst.CSTNode) -> bool:
    """Whether leaving it unevaluated changes nothing."""
    harmless = {"float", "size", "max", "item", "len", "int"}
    calls = (dotted(call.func) or code(call.func) for call in Tree(node).find(cst.Call))
    return all(last_part(call) in harmless for call in calls)
