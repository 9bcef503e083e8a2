"""Which names a file binds in each scope, and where it uses them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from migrate.source.collect import grouped

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef

_WITHOUT_OWN_BLOCKS = Definition | ast.Assign | ast.Expr | ast.Return
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True, eq=False)
class Binding:
    name: str
    scope: Scope
    statement: ast.AST
    #: Inside an `if` or a `try`, so an earlier binding may still hold.
    conditional: bool = False
    #: For an import, its entry in the statement.
    alias: ast.alias | None = None
    #: For `name = value`.
    value: ast.expr | None = None

    @property
    def line(self) -> int:
        return getattr(self.statement, "lineno", 0)

    @property
    def module(self) -> str:
        """For an import, the module as it is written."""
        if isinstance(self.statement, ast.ImportFrom):
            return "." * self.statement.level + (self.statement.module or "")
        return self.imported

    @property
    def imported(self) -> str:
        """What follows `import`, without an `as`."""
        return self.alias.name if self.alias else ""


@dataclass(frozen=True, eq=False)
class Reference:
    """A use of a name, with the attributes that follow it."""

    parts: tuple[str, ...]
    node: ast.expr
    scope: Scope
    #: The call, if the reference is being called.
    call: ast.Call | None = None

    @property
    def line(self) -> int:
        return self.node.lineno

    def head(self, length: int) -> ast.expr:
        """The expression of its first `length` parts."""
        node = self.node
        for _ in self.parts[length:]:
            assert isinstance(node, ast.Attribute)
            node = node.value
        return node


def dotted(node: ast.AST) -> tuple[str, ...] | None:
    """`a.b.c` as its parts, or None for any other expression."""
    if isinstance(node, ast.Name):
        return (node.id,)
    if isinstance(node, ast.Attribute) and (head := dotted(node.value)):
        return (*head, node.attr)
    return None


def last_part(name: str) -> str:
    return name.rpartition(".")[2]


def argument(call: ast.Call, keyword: str, position: int | None = None) -> ast.expr | None:
    given = [k.value for k in call.keywords if k.arg == keyword]
    return next(iter(given or (() if position is None else call.args[position:])), None)


def last_name(node: ast.AST | None) -> str:
    """`c` in `a.b.c`, or "" for any other expression."""
    return ((node and dotted(node)) or ("",))[-1]


def spans(node: ast.AST, line: int) -> bool:
    """Whether a statement, with its decorators, covers `line`."""
    assert isinstance(node, ast.stmt)
    return first_line(node) <= line <= (node.end_lineno or 0)


def first_line(node: ast.stmt) -> int:
    return min(item.lineno for item in [node, *getattr(node, "decorator_list", [])])


def statements(node: ast.AST, conditional: bool = False) -> Iterator[tuple[ast.AST, bool]]:
    """The statements of one scope, and whether each is in a nested block."""
    for field in ("body", "handlers", "orelse", "finalbody", "cases"):
        for child in getattr(node, field, ()):
            yield child, conditional
            if not isinstance(child, _WITHOUT_OWN_BLOCKS):
                yield from statements(child, True)


class Scope:
    def __init__(self, node: ast.Module | Definition, parent: Scope | None) -> None:
        self.node = node
        self.parent = parent

    @cached_property
    def _statements(self) -> list[tuple[ast.AST, bool]]:
        return list(statements(self.node))

    @cached_property
    def has_imports(self) -> bool:
        return any(isinstance(node, (ast.Import, ast.ImportFrom)) for node, _ in self._statements)

    @cached_property
    def children(self) -> dict[ast.AST, Scope]:
        found = (node for node, _ in self._statements if isinstance(node, Definition))
        return {node: Scope(node, self) for node in found}

    def walk(self) -> Iterator[Scope]:
        yield self
        for child in self.children.values():
            yield from child.walk()

    @cached_property
    def bindings(self) -> dict[str, list[Binding]]:
        """In the order of the file. Star imports are under "*"."""
        return grouped((binding.name, binding) for binding in self._bindings())

    def _bindings(self) -> Iterator[Binding]:
        if isinstance(self.node, Function):
            for node in ast.walk(self.node.args):
                if isinstance(node, ast.arg):
                    yield Binding(node.arg, self, node)
        for node, conditional in self._statements:
            if isinstance(node, Definition):
                yield Binding(node.name, self, node, conditional)
            elif isinstance(node, (ast.Import, ast.ImportFrom)):
                for alias in node.names:
                    name = alias.asname or alias.name.partition(".")[0]
                    yield Binding(name, self, node, conditional, alias=alias)
            elif isinstance(node, ast.ExceptHandler) and node.name:
                yield Binding(node.name, self, node, conditional)
            else:
                targets = [*getattr(node, "targets", ()), getattr(node, "target", None)]
                targets += [item.optional_vars for item in getattr(node, "items", ())]
                assigns = isinstance(node, (ast.Assign, ast.AnnAssign))
                for target in filter(None, targets):
                    value = getattr(node, "value", None) if assigns else None
                    for name in _stored_names(target):
                        direct = value if isinstance(target, ast.Name) else None
                        yield Binding(name, self, node, conditional, value=direct)

    def lookup(self, name: str, line: int | None = None) -> list[Binding]:
        """The bindings that `name` may have on `line`, or after the scope has run; latest first."""
        scope: Scope | None = self
        while scope is not None:
            visible = scope is self or not isinstance(scope.node, ast.ClassDef)
            found = scope.bindings.get(name, []) if visible else []
            if line is not None:
                earlier = [b for b in found if b.line <= line and not _defines_around(b, line)]
                found = earlier or (found if isinstance(scope.node, Function) else [])
            if found:
                certain = [i for i, binding in enumerate(found) if not binding.conditional]
                return found[certain[-1] if certain else 0 :][::-1]
            if isinstance(scope.node, Function):
                line = None  # A function runs after the code around it.
            scope = scope.parent
        return []

    def references(self) -> Iterator[Reference]:
        """Every use of a name in this scope and those inside it."""
        stack: list[tuple[ast.AST, Scope, frozenset[str]]] = [
            (node, self, frozenset()) for node in reversed(self.node.body)
        ]
        while stack:
            node, scope, hidden = stack.pop()
            children = list(ast.iter_child_nodes(node))
            used = node.func if isinstance(node, ast.Call) else node
            if isinstance(used, ast.expr) and (parts := dotted(used)):
                is_store = isinstance(used, ast.Name) and isinstance(used.ctx, ast.Store)
                if parts[0] not in hidden and not is_store:
                    yield Reference(
                        parts, used, scope, node if isinstance(node, ast.Call) else None
                    )
                children = children[1:] if isinstance(node, ast.Call) else []
            elif isinstance(node, _COMPREHENSIONS):
                hidden |= {name for loop in node.generators for name in _stored_names(loop.target)}
            elif isinstance(node, ast.Lambda):
                hidden |= {arg.arg for arg in ast.walk(node.args) if isinstance(arg, ast.arg)}
            inner = scope.children.get(node)
            for child in reversed(children):
                in_body = inner is not None and isinstance(child, ast.stmt)
                stack.append((child, inner if inner and in_body else scope, hidden))


def _stored_names(target: ast.AST) -> Iterator[str]:
    for node in ast.walk(target):
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


def _defines_around(binding: Binding, line: int) -> bool:
    """In `class A(A)` and `a = a.b`, the name on the right is the earlier one."""
    around = isinstance(binding.statement, Definition) or binding.value is not None
    return around and spans(binding.statement, line)
