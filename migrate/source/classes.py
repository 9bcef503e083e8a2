"""The project's classes and how they inherit from each other, across files."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from migrate.codes import Finding
from migrate.source.collect import reachable
from migrate.source.file import Source
from migrate.source.index import Project, Symbol
from migrate.source.scopes import Definition, Function, Scope, dotted

#: A base that is computed, or whose import leads nowhere.
UNKNOWN = "?"


@dataclass(eq=False)
class Class:
    source: Source
    scope: Scope
    node: ast.ClassDef
    #: One for each base in the header: a class of the project, or an external dotted name.
    bases: list[Class | str] = field(default_factory=list)
    children: list[Class] = field(default_factory=list, repr=False)

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def qualname(self) -> str:
        name = self.name
        for node in self.enclosing():
            name = f"{node.name}.{'<locals>.' * isinstance(node, Function)}{name}"
        return name

    def enclosing(self) -> Iterator[Definition]:
        """The classes and functions that it is defined in, innermost first."""
        scope = self.scope.parent
        while scope is not None and not isinstance(scope.node, ast.Module):
            yield scope.node
            scope = scope.parent

    @cached_property
    def lineage(self) -> list[Class | str]:
        """Itself and its ancestors, in method resolution order for any ordinary hierarchy."""
        self.__dict__["lineage"] = [self]  # Ends the recursion if imports form a cycle.
        visited: list[Class | str] = [self]
        for base in self.bases:
            visited += base.lineage if isinstance(base, Class) else [base]
        return list(dict.fromkeys(reversed(visited)))[::-1]

    @property
    def ancestry(self) -> list[Class]:
        """Itself and those of its ancestors that the project defines."""
        return [entry for entry in self.lineage if isinstance(entry, Class)]

    @property
    def externals(self) -> list[str]:
        return [entry for entry in self.lineage if isinstance(entry, str)]

    def descendants(self) -> list[Class]:
        return reachable(self.children, lambda cls: cls.children)

    def relatives(self, is_followed: Callable[[Class, Class], bool]) -> list[Class]:
        """Itself and all that it reaches by steps from a class to a base or a child of it."""

        def step(cls: Class) -> Iterator[Class]:
            others = (other for other in (*cls.bases, *cls.children) if isinstance(other, Class))
            return (other for other in others if is_followed(cls, other))

        return reachable([self], step)

    def finding(self, code: str, message: str, at: ast.AST | None = None) -> Finding:
        return self.source.finding(at or self.node, code, message)

    @cached_property
    def methods(self) -> dict[str, Function]:
        return {node.name: node for node in self.scope.children if isinstance(node, Function)}

    def find_method(self, name: str) -> tuple[Class, Function] | None:
        return next(((c, c.methods[name]) for c in self.ancestry if name in c.methods), None)

    def own_attributes(self) -> Iterator[ast.Attribute]:
        """Every `self.<name>` in its methods."""
        for method in self.methods.values():
            yield from attributes_of_self(method)

    @cached_property
    def defined_names(self) -> frozenset[str]:
        """Its methods, class attributes and the attributes that it assigns."""
        stored = (node.attr for node in self.own_attributes() if isinstance(node.ctx, ast.Store))
        return frozenset(self.scope.bindings).union(stored)


def parameters(function: Function) -> list[str]:
    return [arg.arg for arg in (*function.args.posonlyargs, *function.args.args)]


def receiver_of(method: Function) -> str | None:
    """What it calls `self`."""
    is_static = any(dotted(decorator) == ("staticmethod",) for decorator in method.decorator_list)
    return None if is_static else next(iter(parameters(method)), None)


def attributes_of_self(method: Function) -> Iterator[ast.Attribute]:
    return attributes_of(method, receiver_of(method))


def attributes_of(function: Function, name: str | None) -> Iterator[ast.Attribute]:
    for node in ast.walk(function):
        if isinstance(node, ast.Attribute) and dotted(node.value) == (name,):
            yield node


class ClassGraph:
    def __init__(self, project: Project) -> None:
        self.project = project
        self._by_node: dict[ast.AST, Class] = {}
        for source in project.sources(neighbours=True):
            for scope in source.scope.walk():
                if isinstance(scope.node, ast.ClassDef):
                    self._add(source, scope)

    def __iter__(self) -> Iterator[Class]:
        return iter(sorted(self._by_node.values(), key=lambda c: (c.source.path, c.node.lineno)))

    def class_of(self, symbol: Symbol) -> Class | None:
        if symbol.source and symbol.binding and isinstance(symbol.binding.statement, ast.ClassDef):
            return self._add(symbol.source, symbol.binding.scope.children[symbol.binding.statement])
        return None

    def _add(self, source: Source, scope: Scope) -> Class:
        node = scope.node
        assert isinstance(node, ast.ClassDef)
        assert scope.parent is not None
        if node not in self._by_node:
            cls = self._by_node[node] = Class(source, scope, node)
            for expression in node.bases:
                base = self._base(source, scope.parent, expression)
                cls.bases.append(base)
                if isinstance(base, Class):
                    base.children.append(cls)
        return self._by_node[node]

    def _base(self, source: Source, scope: Scope, expression: ast.expr) -> Class | str:
        parts = dotted(expression.value if isinstance(expression, ast.Subscript) else expression)
        if parts is None:
            return UNKNOWN
        if parts == ("object",):
            return "object"
        symbol = self.project.resolve(source, scope, parts, expression.lineno)
        return self.class_of(symbol) or symbol.external or UNKNOWN
