"""Works out what each expression other than a call may stand for."""

from __future__ import annotations

import ast
import builtins
import operator
from dataclasses import replace
from typing import Any

from migrate.configs.trace.record import Arguments, ResultRead
from migrate.configs.trace.statements import Place, Statements
from migrate.configs.trace.values import (
    Constant,
    External,
    Form,
    Frame,
    Instance,
    Items,
    KeyOf,
    Kind,
    LazyImport,
    Module,
    Result,
    Search,
    Table,
    TracedClass,
    TracedFunction,
    Values,
    elements,
    escape,
    join,
    only,
    strings,
    unknown,
)
from migrate.source.index import module_file
from migrate.source.scopes import last_name
from rlmodule_rnn._old_stack.results import is_old_result
from rlmodule_rnn.algorithms import algorithm_named

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}
#: Attributes of Tune's trials and analyses.
_RESULTS = {
    **dict.fromkeys(("best_result", "last_result", "metrics"), Result(guessed=True)),
    **dict.fromkeys(
        ("best_dataframe", "best_result_df", "metric_analysis", "metrics_dataframe", "results_df"),
        Result(flat=True, guessed=True),
    ),
}


class Expressions(Statements):
    def evaluate(self, node: ast.expr, frame: Frame) -> Values:
        if handler := getattr(self, f"value_of_{type(node).__name__}", None):
            return handler(node, frame)
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.expr):
                self.evaluate(child, frame)
        return unknown()

    def value_of_Constant(self, node: ast.Constant, frame: Frame) -> Values:
        return (Constant(node.value, frame.source, node),)

    def value_of_Name(self, node: ast.Name, frame: Frame) -> Values:
        values = self.lookup(node.id, frame)
        if not values:
            return (External(node.id),) if hasattr(builtins, node.id) else unknown()
        return self.with_defaults(values, node, frame)

    def lookup(self, name: str, frame: Frame | None, seen: tuple[Frame, ...] = ()) -> Values:
        while frame is not None and frame not in seen:
            if (values := frame.names.get(name)) is not None:
                if only(LazyImport, values):
                    frame.names[name] = ()  # Ends a cycle of imports.
                    values = frame.names[name] = join(*(self.imported(v, frame) for v in values))
                return values
            for star in reversed(frame.stars):
                for module in self.imported(star, frame):
                    if isinstance(module, Module):
                        if found := self.lookup(name, self.frame_of(module.path), (*seen, frame)):
                            return found
                    elif star.module.startswith("ray.rllib.") and algorithm_named(name):
                        return (External(f"{star.module}.{name}"),)
            frame = frame.parent
        return ()

    def imported(self, value: Any, frame: Frame) -> Values:
        if not isinstance(value, LazyImport):
            return (value,)
        path = self.project.find_module(frame.source.path, value.module, value.level)
        if path is None and value.level:
            return unknown()
        module = Module(path) if path else External(value.module)
        return self.member(module, value.attribute) if value.attribute else (module,)

    def with_defaults(self, values: Values, node: ast.expr, frame: Frame) -> Values:
        """`ppo.DEFAULT_CONFIG` is a dict with everything in it."""
        name = values[0].name if len(values) == 1 and isinstance(values[0], External) else ""
        if not (name.startswith("ray.rllib.") and name.endswith("DEFAULT_CONFIG")):
            return values
        parts = reversed(name.removesuffix("DEFAULT_CONFIG").split(".")[2:])
        if not (algorithm := next(filter(None, map(algorithm_named, parts)), None)):
            return unknown()
        table = Table(Kind.DICT, has_defaults=True, algorithms=frozenset({algorithm}))
        self.trace.defaults.append((frame.source, node, algorithm, table))
        return (table,)

    def value_of_Attribute(self, node: ast.Attribute, frame: Frame) -> Values:
        owners = self.evaluate(node.value, frame)
        for owner in owners:
            if isinstance(owner, Table):
                self.add_entry(owner, node.attr, node, Place(frame.source, Form.READ, node))
                if owner.kind is Kind.ALGORITHM and node.attr in ("workers", "evaluation_workers"):
                    self.trace.worker_reads.append((frame.source, node))
            elif isinstance(owner, Result) and is_old_result(node.attr):
                self.trace.result_tests.append((frame.source, node, node.attr))
        values = join(*(self.member(owner, node.attr) for owner in owners))
        return self.with_defaults(values, node, frame)

    def member(self, owner: Any, name: str) -> Values:
        if isinstance(owner, External):
            return (External(f"{owner.name}.{name}"),)
        if isinstance(owner, Module):
            if found := self.lookup(name, self.frame_of(owner.path)):
                return found
            inner = owner.path / name
            return (Module(inner),) if module_file(inner) or inner.is_dir() else unknown()
        if isinstance(owner, TracedClass) and name == "__name__":
            return (Constant(owner.node.name),)
        if isinstance(owner, TracedClass):
            return self.bound(owner.member(name), owner) or unknown()
        if isinstance(owner, Instance):
            found = join(owner.attributes.get(name, ()), self.bound(owner.cls.member(name), owner))
            return found or owner.attributes.setdefault(name, unknown())
        if isinstance(owner, Table):
            if owner.cls and (found := self.bound(owner.cls.member(name), owner)):
                return found
            if owner.kind is Kind.UNKNOWN and name in _RESULTS and not owner.written(name):
                return (_RESULTS[name],)
            return owner.get(name)
        return (owner,) if isinstance(owner, Result) and owner.flat else unknown()

    def bound(self, members: Values, receiver: Any) -> Values:
        def bind(member: Any) -> Values:
            if not isinstance(member, TracedFunction) or member.owner is None:
                return unknown() if isinstance(member, LazyImport) else (member,)
            marks = {last_name(d) for d in getattr(member.node, "decorator_list", ())}
            if "classmethod" in marks:
                return (replace(member, receiver=getattr(receiver, "cls", receiver)),)
            if "staticmethod" in marks or isinstance(receiver, TracedClass):
                return (member,)
            method = replace(member, receiver=receiver)
            is_property = marks & {"property", "cached_property"}
            return self.inline(method, Arguments([], {}, ())) if is_property else (method,)

        return join(*map(bind, members))

    def inline(self, function: TracedFunction, arguments: Arguments) -> Values:
        raise NotImplementedError

    def value_of_Subscript(self, node: ast.Subscript, frame: Frame) -> Values:
        owners, keys = self.evaluate(node.value, frame), self.evaluate(node.slice, frame)
        return join(*(self.item(owner, keys, node.slice, node, frame) for owner in owners))

    def item(
        self, owner: Any, keys: Values, key: ast.expr, node: ast.Subscript | ast.Call, frame: Frame
    ) -> Values:
        names = strings(keys)
        if isinstance(owner, Table):
            if any(map(owner.written, names)):
                self.trace.other_reads.add(node)
            for name in names:
                spelled = key if isinstance(key, ast.Constant) else None
                self.add_entry(owner, name, spelled, Place(frame.source, Form.READ, node))
            if len(only(Constant, keys)) == len(keys) and names:
                return join(*map(owner.get, names))
            owner.escaped |= not only(KeyOf, keys) and owner.kind is not Kind.UNKNOWN
            return join(*map(owner.get, names), owner.all_values()) or unknown()
        if isinstance(owner, Result):
            return join(*(self.result_item(owner, name, node, frame) for name in names or ["*"]))
        if isinstance(owner, Items):
            index = keys[0].value if len(keys) == 1 and isinstance(keys[0], Constant) else None
            if isinstance(key, ast.Slice):
                return (Items(list(owner.slots), exact=False),)
            if owner.exact and isinstance(index, int) and abs(index) < len(owner.slots):
                return owner.slots[index]
            return elements((owner,))
        return unknown()

    def result_item(
        self, result: Result, key: str, node: ast.Subscript | ast.Call, frame: Frame
    ) -> Values:
        if result.flat and key == "*":
            return (result,)  # Some of a data frame's rows.
        inner = node.value if isinstance(node, ast.Subscript) else getattr(node.func, "value", node)
        read = self.trace.result_reads.get((inner, result))
        read = read or ResultRead(frame.source, result, (), ())
        part = replace(result, path=(*result.path, key))
        self.trace.result_reads[node, part] = replace(
            read, links=(*read.links, node), keys=(*read.keys, key)
        )
        return unknown() if result.flat else (part,)

    def value_of_Dict(self, node: ast.Dict, frame: Frame) -> Values:
        table = Table(Kind.DICT, branches=self.branches)
        for key, value in zip(node.keys, node.values, strict=True):
            values = self.evaluate(value, frame)
            if key is None:
                table.take(only(Table, values))
                table.bases += only(Table, values) if len(values) == 1 else []
            else:
                keys = self.evaluate(key, frame)
                self.write_under(
                    table, keys, key, Place(frame.source, Form.ITEM, node, value), values
                )
        if list(table.writes) == ["grid_search"]:
            return (Search(elements(table.known("grid_search"))),)
        return (table,)

    def value_of_List(self, node: ast.List, frame: Frame) -> Values:
        slots = [self.evaluate(item, frame) for item in node.elts]
        exact = not only(ast.Starred, node.elts)
        return (Items(slots, frame.source, list(node.elts), exact),)

    value_of_Tuple = value_of_Set = value_of_List

    def value_of_Starred(self, node: ast.Starred, frame: Frame) -> Values:
        return elements(self.evaluate(node.value, frame))

    def inside(self, generators: list[ast.comprehension], frame: Frame) -> Frame:
        inner = Frame(frame.source, frame)
        for loop in generators:
            self.assign(loop.target, elements(self.evaluate(loop.iter, inner)), inner)
            for test in loop.ifs:
                self.evaluate(test, inner)
        return inner

    def value_of_ListComp(self, node: ast.ListComp, frame: Frame) -> Values:
        return (Items([self.evaluate(node.elt, self.inside(node.generators, frame))], exact=False),)

    value_of_SetComp = value_of_GeneratorExp = value_of_ListComp

    def value_of_DictComp(self, node: ast.DictComp, frame: Frame) -> Values:
        inner, table = self.inside(node.generators, frame), Table(Kind.DICT)
        keys, values = self.evaluate(node.key, inner), self.evaluate(node.value, inner)
        self.write_under(table, keys, node.key, Place(frame.source, Form.OTHER_WRITE, node), values)
        table.others = join(table.others, values)
        return (table,)

    def value_of_IfExp(self, node: ast.IfExp, frame: Frame) -> Values:
        self.evaluate(node.test, frame)
        with self.branch():
            return join(self.evaluate(node.body, frame), self.evaluate(node.orelse, frame))

    def value_of_BoolOp(self, node: ast.BoolOp, frame: Frame) -> Values:
        with self.branch():
            return join(*(self.evaluate(value, frame) for value in node.values))

    def value_of_NamedExpr(self, node: ast.NamedExpr, frame: Frame) -> Values:
        values = self.evaluate(node.value, frame)
        self.assign(node.target, values, frame)
        return values

    def value_of_Lambda(self, node: ast.Lambda, frame: Frame) -> Values:
        self.functions.append(TracedFunction(frame, node))
        return (self.functions[-1],)

    def value_of_Compare(self, node: ast.Compare, frame: Frame) -> Values:
        left, right, *_ = [self.evaluate(x, frame) for x in (node.left, *node.comparators)]
        if isinstance(node.ops[0], (ast.In, ast.NotIn)):
            spelled = node.left if isinstance(node.left, ast.Constant) else None
            for key in strings(left):
                for table in only(Table, right):
                    self.add_entry(table, key, spelled, Place(frame.source, Form.READ, node))
                for result in only(Result, right):
                    if is_old_result(path := "/".join((*result.path, key))):
                        self.trace.result_tests.append((frame.source, node, path))
        if only(KeyOf, left):
            escape(t for t in only(Table, right) if any(x.has_defaults for x in t.lineage()))
        if not only(Table, right):
            # The code looks for keys by name, in a way that a rename would not follow.
            escape(key.table for key in only(KeyOf, left + right))
        return unknown()

    def value_of_UnaryOp(self, node: ast.UnaryOp, frame: Frame) -> Values:
        values = self.evaluate(node.operand, frame)
        if isinstance(node.op, ast.USub) and (number := _number(values)) is not None:
            return (Constant(-number), *only(Table, values[1:]))
        return unknown()

    def value_of_BinOp(self, node: ast.BinOp, frame: Frame) -> Values:
        left, right = self.evaluate(node.left, frame), self.evaluate(node.right, frame)
        if isinstance(node.op, ast.BitOr):
            return (Table(Kind.DICT, branches=self.branches).take(only(Table, left + right)),)
        first, second, apply = _number(left), _number(right), _ARITHMETIC.get(type(node.op))
        if first is not None and second and apply and max(abs(first), abs(second)) < 1e30:
            return (Constant(apply(first, second)), *(unknown() if left[1:] + right[1:] else ()))
        if lists := only(Items, left + right):
            return (Items([elements(tuple(lists))], exact=False),)
        return unknown()


def _number(values: Values) -> float | None:
    first = values[0].value if values and isinstance(values[0], Constant) else None
    return first if isinstance(first, (int, float)) else None
