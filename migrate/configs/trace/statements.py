"""Walks statements in order, taking every branch once."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from migrate.configs.trace.record import Trace
from migrate.configs.trace.values import (
    Branches,
    Constant,
    Entry,
    Form,
    Frame,
    Instance,
    Items,
    KeyOf,
    LazyImport,
    Module,
    Result,
    Table,
    TracedClass,
    TracedFunction,
    Values,
    elements,
    join,
    only,
    strings,
    unknown,
)
from migrate.source.file import Source
from migrate.source.index import Project, module_file
from migrate.source.scopes import last_name
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.results import is_old_result


class Place(NamedTuple):
    """The fields of an `Entry` that the keys of one expression share."""

    source: Source
    form: Form
    holder: ast.AST
    value_node: ast.expr | None = None


class Statements:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.trace = Trace()
        self.branches: Branches = ()
        self.order = 0
        self.modules: dict[Source, Frame] = {}
        self._files: dict[Path, Path | None] = {}
        self.functions: list[TracedFunction] = []

    def evaluate(self, node: ast.expr, frame: Frame) -> Values:
        raise NotImplementedError

    def module_frame(self, source: Source) -> Frame:
        if source not in self.modules:
            frame = self.modules[source] = Frame(source)
            outer, self.branches = self.branches, (source,)
            try:
                self.run(source.tree.body, frame)
            finally:
                self.branches = outer
        return self.modules[source]

    def frame_of(self, module: Path) -> Frame | None:
        if module not in self._files:
            self._files[module] = module_file(module)
        file = self._files[module]
        source = self.project.source(file) if file else None
        return self.module_frame(source) if source else None

    @contextmanager
    def branch(self) -> Iterator[None]:
        outer = self.branches
        self.branches += (object(),)
        try:
            yield
        finally:
            self.branches = outer

    def run(self, body: Sequence[ast.stmt], frame: Frame) -> None:
        for node in body:
            returned = len(frame.returns)
            if handler := getattr(self, f"run_{type(node).__name__}", None):
                handler(node, frame)
            else:
                for child in ast.iter_child_nodes(node):
                    if isinstance(child, ast.expr):
                        self.evaluate(child, frame)
            if len(frame.returns) > returned:
                self.branches += (object(),)  # What follows may not be reached.

    def run_alternatives(self, blocks: Sequence[Sequence[ast.stmt]], frame: Frame) -> None:
        before, outcomes = frame.names, []
        for block in blocks:
            frame.names = dict(before)
            with self.branch():
                self.run(block, frame)
            outcomes.append(frame.names)
        frame.names = merged = outcomes[0]
        for names in outcomes[1:]:
            for name, values in names.items():
                if merged.setdefault(name, values) is not values:
                    merged[name] = join(merged[name], values)

    def run_If(self, node: ast.If | ast.While, frame: Frame) -> None:
        self.evaluate(node.test, frame)
        self.run_alternatives([node.body, node.orelse], frame)

    def run_For(self, node: ast.For, frame: Frame) -> None:
        values = self.evaluate(node.iter, frame)
        # Once is enough, unless it matters which name goes with which class.
        rounds = self.rounds(node.iter, values, frame) if _registers(node) else None
        for items in rounds or [elements(values)]:
            self.assign(node.target, items, frame)
            self.run_alternatives([node.body, node.orelse], frame)

    def rounds(self, node: ast.expr, values: Values, frame: Frame) -> list[Values] | None:
        """What each round of a loop gets, if the code lists that."""
        if len(values) == 1 and isinstance(values[0], Items) and values[0].exact:
            return values[0].slots
        method = getattr(node, "func", None)
        if isinstance(method, ast.Attribute) and method.attr == "items":
            table, *others = self.evaluate(method.value, frame)
            if isinstance(table, Table) and not others:
                if not any(part.is_open for part in table.lineage()):
                    return [(Items([(Constant(k),), table.known(k)]),) for k in table.names()]
        return None

    def run_Try(self, node: ast.Try, frame: Frame) -> None:
        self.run_alternatives([node.body + node.orelse, *(h.body for h in node.handlers)], frame)
        self.run(node.finalbody, frame)

    def run_Match(self, node: ast.Match, frame: Frame) -> None:
        self.evaluate(node.subject, frame)
        self.run_alternatives([[], *(case.body for case in node.cases)], frame)

    def run_With(self, node: ast.With, frame: Frame) -> None:
        for item in node.items:
            self.evaluate(item.context_expr, frame)
            if item.optional_vars:
                self.assign(item.optional_vars, unknown(), frame)
        self.run(node.body, frame)

    run_While, run_AsyncFor, run_AsyncWith, run_TryStar = run_If, run_For, run_With, run_Try

    def run_Return(self, node: ast.Return, frame: Frame) -> None:
        value = node.value or ast.Constant(None)
        frame.returns.append((value, self.evaluate(value, frame)))

    def run_Global(self, node: ast.Global, frame: Frame) -> None:
        frame.globals.update(node.names)

    run_Nonlocal = run_Global

    def run_Import(self, node: ast.Import, frame: Frame) -> None:
        for alias in node.names:
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            frame.names[alias.asname or name] = (LazyImport(name, 0, None),)

    def run_ImportFrom(self, node: ast.ImportFrom, frame: Frame) -> None:
        for alias in node.names:
            if alias.name == "*":
                frame.stars.append(LazyImport(node.module or "", node.level, None))
            else:
                found = LazyImport(node.module or "", node.level, alias.name)
                frame.names[alias.asname or alias.name] = (found,)

    def run_FunctionDef(self, node: ast.FunctionDef, frame: Frame) -> None:
        self.functions.append(TracedFunction(frame, node))
        frame.names[node.name] = (self.functions[-1],)

    run_AsyncFunctionDef = run_FunctionDef

    def run_ClassDef(self, node: ast.ClassDef, frame: Frame) -> None:
        cls = TracedClass(frame, node, join(*(self.evaluate(base, frame) for base in node.bases)))
        body = Frame(frame.source, frame)
        self.run(node.body, body)
        cls.attributes = body.names
        for function in only(TracedFunction, (v for values in body.names.values() for v in values)):
            if function.frame is body:
                function.frame, function.owner = frame, cls
        frame.names[node.name] = (cls,)
        self.trace.classes.append(cls)

    def run_Assign(self, node: ast.Assign, frame: Frame) -> None:
        values = self.evaluate(node.value, frame)
        for target in node.targets:
            self.assign(target, values, frame, node if len(node.targets) == 1 else None)

    def run_AnnAssign(self, node: ast.AnnAssign, frame: Frame) -> None:
        if node.value:
            self.assign(node.target, self.evaluate(node.value, frame), frame, node)

    def run_AugAssign(self, node: ast.AugAssign, frame: Frame) -> None:
        old, new = self.evaluate(node.target, frame), self.evaluate(node.value, frame)
        if isinstance(node.op, ast.BitOr) and only(Table, new):
            for table in only(Table, old):
                table.take(only(Table, new))
        elif lists := only(Items, old):
            for items in lists:
                items.slots.append(elements(new))
                items.exact = False
        else:
            self.assign(node.target, unknown(), frame)

    def assign(
        self,
        target: ast.expr,
        values: Values,
        frame: Frame,
        statement: ast.Assign | ast.AnnAssign | None = None,
    ) -> None:
        if isinstance(target, ast.Name):
            self.bind(target.id, values, frame)
        elif isinstance(target, (ast.Tuple, ast.List)):
            for index, part in enumerate(target.elts):
                self.assign(part, _unpacked(values, index, len(target.elts)), frame)
        elif isinstance(target, ast.Starred):
            self.assign(target.value, unknown(), frame)
        elif isinstance(target, (ast.Subscript, ast.Attribute)):
            self.store(target, values, frame, statement)

    def bind(self, name: str, values: Values, frame: Frame) -> None:
        owner: Frame = frame
        while (
            name in frame.globals and owner.parent and (owner is frame or name not in owner.names)
        ):
            owner = owner.parent
        owner.names[name] = values if owner is frame else join(owner.names.get(name, ()), values)

    def store(
        self,
        target: ast.Subscript | ast.Attribute,
        values: Values,
        frame: Frame,
        statement: ast.Assign | ast.AnnAssign | None,
    ) -> None:
        owners = self.evaluate(target.value, frame)
        form = Form.STORE if statement else Form.OTHER_WRITE
        place = Place(
            frame.source, form, statement or target, statement.value if statement else None
        )
        if isinstance(target, ast.Subscript):
            keys = self.evaluate(target.slice, frame)
            if only(Result, owners):
                self.evaluate(target, frame)  # Its key is renamed like one that is read.
            for table in only(Table, owners):
                self.write_under(table, keys, target.slice, place, values)
            return
        for owner in owners:
            if isinstance(owner, Table):
                self.add_entry(owner, target.attr, target, place, values)
            elif isinstance(owner, (Instance, TracedClass)):
                owner.attributes[target.attr] = join(owner.attributes.get(target.attr, ()), values)
            elif isinstance(owner, Module) and (other := self.frame_of(owner.path)):
                other.names[target.attr] = join(other.names.get(target.attr, ()), values)

    def write_under(
        self, table: Table, keys: Values, key_node: ast.expr, place: Place, values: Values
    ) -> None:
        spelled = key_node if isinstance(key_node, ast.Constant) else None
        for key in strings(keys):
            self.add_entry(table, key, spelled, place, values)
        copied = only(KeyOf, keys)
        table.take(key.table for key in copied)
        if len(strings(keys)) + len(copied) < len(keys):
            table.others = join(table.others, values)

    def add_entry(
        self, table: Table, key: str, key_node: ast.AST | None, place: Place, values: Values = ()
    ) -> None:
        source, form, holder, value_node = place
        is_old = key in known.OLD_KEYS or key in known.UNSUPPORTED or _is_old_result(key)
        if form is Form.READ and not is_old and key not in ("lr", "entropy_coeff"):
            return
        self.order += 1
        entry = Entry(table, key, form, source, key_node, holder, value_node, values)
        entry.branches, entry.order = self.branches, self.order
        table.entries.append(entry)
        if form is not Form.READ:
            table.writes.setdefault(key, []).append(entry)
        if is_old or key.startswith("custom_"):
            self.trace.old_entries.append(entry)


def _registers(loop: ast.For) -> bool:
    calls = (getattr(statement, "value", None) for statement in loop.body)
    return any(last_name(call.func).startswith("register_") for call in only(ast.Call, calls))


def _is_old_result(key: str) -> bool:
    return "_" in key and is_old_result(key)


def _unpacked(values: Values, index: int, count: int) -> Values:
    def part(value: Any) -> Values:
        if isinstance(value, Items) and value.exact and len(value.slots) == count:
            return value.slots[index]
        return elements((value,))

    return join(*map(part, values))
