"""What the passes work on: classes that share instances, and so change together or not at all."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import libcst as cst

from migrate.edit.imports import ImportPlan
from migrate.edit.layout import bracketed
from migrate.models.analysis.models import Status
from migrate.models.analysis.old_stack import RUNTIME, Base, base_kind
from migrate.models.analysis.outside_uses import OutsideUses
from migrate.models.direct.tree import Changes, Tree, assignment, dotted, only, positional
from migrate.source.classes import Class
from migrate.source.collect import reachable

FAULT = "of a fault in migrate, which we would like to hear of"


class Bailout(Exception):
    """Why a pass cannot show that it is safe. The message completes "because ..."."""


@dataclass(eq=False)
class Draft:
    """One class, as the passes have left it so far."""

    cls: Class
    node: cst.ClassDef
    imports: ImportPlan
    #: One level of indentation in its file.
    indent: str
    _trees: dict[cst.FunctionDef, Tree] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self.cls.name

    @property
    def functions(self) -> list[cst.FunctionDef]:
        return [node for node in self.node.body.body if isinstance(node, cst.FunctionDef)]

    def method(self, name: str) -> Method | None:
        return Method(self, name) if any(f.name.value == name for f in self.functions) else None

    def tree_of(self, function: cst.FunctionDef) -> Tree:
        if function not in self._trees:
            self._trees[function] = Tree(function)
        return self._trees[function]

    def external(self, node: object) -> str:
        """The imported name that an expression stands for, or ""."""
        parts = tuple(dotted(node).split("."))
        if added := next((x for x in self.imports.added if (x.name,) == parts), None):
            return f"{added.module}.{added.name}"
        scope = self.cls.scope.parent
        assert scope is not None
        return (
            self.imports.project.resolve(self.cls.source, scope, parts).external if parts[0] else ""
        )

    def use(self, module: str, name: str) -> str:
        """Import `name` if the file has not."""
        if self.imports.name_for(module, name, self.cls.node.lineno, (module, "ray.")) != name:
            raise Bailout(f"the name {name} means something else in {self.cls.source.path.name}")
        return name

    def column(self, name: str) -> str:
        return f"{self.use('ray.rllib.core.columns', 'Columns')}.{name}"

    @property
    def newline(self) -> str:
        return "\r\n" if "\r\n" in self.cls.source.text else "\n"

    @cached_property
    def _quote(self) -> str:
        text = self.cls.source.text.replace('"""', "").replace("'''", "")
        return "'" if text.count("'") > text.count('"') else '"'

    def quoted(self, text: str) -> str:
        return f"{self._quote}{text}{self._quote}"

    def mapping(self, items: Sequence[tuple[str, str]], used: int) -> str:
        """A dict display, on one line if it fits after `used` columns."""
        entries = [f"{key}: {value}" for key, value in items]
        if not any('"""' in entry or "'''" in entry for entry in entries):
            entries = [entry.replace("\n", "\n" + self.indent) for entry in entries]
        return bracketed("{", entries, "}", used, self.indent)


@dataclass(frozen=True)
class Method:
    owner: Draft
    name: str

    def __str__(self) -> str:
        return f"{self.owner.name}.{self.name}"

    @property
    def node(self) -> cst.FunctionDef:
        return next(f for f in self.owner.functions if f.name.value == self.name)

    @property
    def tree(self) -> Tree:
        return self.owner.tree_of(self.node)

    @property
    def parameters(self) -> list[str]:
        """Those after `self` that may be given by position."""
        return [param.name.value for param in positional(self.node)[1:]]

    @property
    def statements(self) -> list[Any]:
        """Without the docstring."""
        body = list(self.node.body.body)
        first = only(body[0])
        is_text = isinstance(getattr(first, "value", 0), (cst.SimpleString, cst.ConcatenatedString))
        return body[1:] if isinstance(first, cst.Expr) and is_text else body

    def column_of(self, node: cst.CSTNode) -> int:
        """Where the line of `node` starts."""
        blocks = sum(isinstance(outer, cst.IndentedBlock) for outer in self.tree.around(node))
        return self.owner.cls.node.col_offset + (1 + blocks) * len(self.owner.indent.expandtabs(4))

    def has_name(self, name: str) -> bool:
        params = (param.name.value for param in self.tree.find(cst.Param))
        return bool(self.tree.uses(name)) or name in params

    def free_name(self, *candidates: str) -> str:
        while all(map(self.has_name, candidates)):
            candidates = (candidates[-1] + "_",)
        return next(name for name in candidates if not self.has_name(name))

    def edit(self, changes: Changes) -> None:
        if changes:
            self.replace(self.tree.edited(changes))

    def drop(self, lines: Iterable[cst.CSTNode]) -> None:
        self.edit({line: [] for line in lines})

    def drop_assignments(self, target: str, value: str) -> None:
        lines = self.tree.find(cst.SimpleStatementLine)
        self.drop(line for line in lines if list(map(dotted, assignment(line))) == [target, value])

    def drop_self_assignments(self) -> None:
        pairs = ((line, *assignment(line)) for line in self.tree.find(cst.SimpleStatementLine))
        self.drop(
            x for x, new, old in pairs if isinstance(new, cst.Name) and dotted(old) == new.value
        )

    def replace(self, new: cst.FunctionDef) -> None:
        old, cls = self.node, self.owner.node
        body = [new if node is old else node for node in cls.body.body]
        self.owner.node = cls.with_changes(body=cls.body.with_changes(body=body))

    def remove(self) -> None:
        cls = self.owner.node
        self.owner.node = Tree(cls, shallow=True).edited({self.node: []})

    def prepend(self, *lines: str) -> None:
        """Put statements at the top, below the docstring."""
        block, statements = self.node.body, self.statements
        if not lines:
            return
        docstring = list(block.body)[: len(block.body) - len(statements)]
        new = [cst.parse_statement(line) for line in lines]
        self.replace(
            self.node.with_changes(body=block.with_changes(body=[*docstring, *new, *statements]))
        )

    def rename_variable(self, old: str, new: str) -> None:
        self.edit({name: name.with_changes(value=new) for name in self.tree.uses(old)})


@dataclass(eq=False)
class Hierarchy:
    members: list[Draft]
    #: What code outside these classes does with them.
    outside: OutsideUses

    def methods(self, *names: str) -> list[Method]:
        """Those of these names in every member; all methods if none is given."""
        return [
            Method(member, function.name.value)
            for member in self.members
            for function in member.functions
            if not names or function.name.value in names
        ]

    def trees(self, names: Collection[str] | None = None) -> Iterator[tuple[Method, Tree]]:
        """Every function, or those of these names. A property's halves have one name."""
        for member in self.members:
            for function in member.functions:
                if names is None or function.name.value in names:
                    yield Method(member, function.name.value), member.tree_of(function)

    def remove(self, *names: str) -> None:
        for method in self.methods(*names):
            method.remove()

    def reached_from(self, *names: str) -> set[str]:
        """These methods' names, and those of the methods that they reach through `self`."""
        known = {method.name for method in self.methods()}
        return set(
            reachable(names, lambda x: (n for _, t in self.trees([x]) for n in t.members & known))
        )

    def builds_a_port(self, owner: Draft, function: object) -> bool:
        name, scope = owner.external(function), owner.cls.scope.parent
        if name or scope is None or not dotted(function):
            return name == f"{RUNTIME}.get_model_v2" or base_kind(name) is Base.PORTED
        models, parts = self.outside.models, tuple(dotted(function).split("."))
        built = models.graph.class_of(models.project.resolve(owner.cls.source, scope, parts))
        return bool(built and models.status(built) is Status.PORTED)

    @property
    def may_have_state(self) -> bool:
        return bool(self.methods("initial_state_list", "get_initial_state"))

    def attempt(self, passes: Sequence[Callable[[Hierarchy], None]]) -> str | None:
        """Apply all of the passes, or none and say why."""
        before = [(member.node, set(member.imports.added)) for member in self.members]
        try:
            for apply in passes:
                apply(self)
        except Exception as error:
            for member, (node, imports) in zip(self.members, before, strict=True):
                member.node, member.imports.added = node, imports
            # A fault of ours must not cost anyone the general form.
            return str(error) if isinstance(error, Bailout) else f"{FAULT} ({error!r})"
        return None
