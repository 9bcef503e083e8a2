"""Follows calls into the project's own functions, and knows what dicts and lists do."""

from __future__ import annotations

import ast
from collections import Counter
from dataclasses import replace
from typing import Any

from migrate.configs.trace.expressions import Expressions
from migrate.configs.trace.record import Arguments, Call
from migrate.configs.trace.statements import Place
from migrate.configs.trace.values import (
    Constant,
    External,
    Form,
    Frame,
    Instance,
    Items,
    KeyOf,
    Kind,
    Module,
    Result,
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
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.scopes import dotted, last_part
from rlmodule_rnn._old_stack import table as known

MAX_DEPTH = 8
#: How often one script's trace enters a function: with a dict among the arguments, and without.
MAX_ENTRIES = {True: 30, False: 4}

_COPIES = {"copy", "deepcopy", "dict", "OrderedDict", "merge_dicts", "merge_trainer_configs"}
_LISTS = {"list", "tuple", "set", "sorted", "reversed"}
#: Methods of unknown objects that only show or store what they are given.
_HARMLESS = {"debug", "dump", "dumps", "error", "format", "info", "log", "warning", "write"}


class Calls(Expressions):
    def __init__(self, project: Project, relevant: set[Source]) -> None:
        super().__init__(project)
        self.relevant = relevant
        self.stack: list[ast.AST] = []
        self.entered: Counter[ast.AST] = Counter()
        #: Functions that have been traced with all the arguments that they are seen to get.
        self.covered: dict[ast.AST, bool] = {}
        #: Functions that were seen to have nothing to do with configs.
        self.idle: set[ast.AST] = set()
        self.option_defaults: dict[str, Values] = {}

    def call_ray(self, call: Call) -> Values:
        raise NotImplementedError

    def call_ray_method(self, receiver: Any, call: Call) -> Values | None:
        raise NotImplementedError

    def make(self, cls: TracedClass, call: Call | None) -> Any:
        return Instance(cls)

    def value_of_Call(self, node: ast.Call, frame: Frame) -> Values:
        callee, method = node.func, ""
        if isinstance(callee, ast.Attribute):
            method, callee = callee.attr, callee.value
        of_super = method and isinstance(callee, ast.Call) and dotted(callee.func) == ("super",)
        owners = () if of_super else self.evaluate(callee, frame)
        positional = [self.evaluate(argument, frame) for argument in node.args]
        given = [(k.arg, self.evaluate(k.value, frame)) for k in node.keywords]
        keywords = {name: values for name, values in given if name}
        spread = join(*(values for name, values in given if not name))
        call = Call(positional, keywords, spread, frame, node, method, owners)
        if of_super:
            return self.call_super(call)
        visit = self.call_method if method else self.call_value
        return join(*(visit(owner, call) for owner in owners)) or unknown()

    def call_super(self, call: Call) -> Values:
        function = call.frame.function
        if not (function and function.owner and function.receiver):
            return unknown()
        if found := self.bound(function.owner.member(call.name, skip=1), function.receiver):
            return join(*(self.call_value(one, call) for one in found))
        if getattr(function.receiver, "kind", None) is Kind.CONFIG:
            return (function.receiver,)
        inherited = (base for base in function.owner.lineage() if isinstance(base, External))
        base = next(inherited, None) if call.name == "get_default_config" else None
        return (base and self.call_ray_method(base, call)) or unknown()

    def call_method(self, owner: Any, call: Call) -> Values:
        if (found := self.call_ray_method(owner, call)) is not None:
            return found
        cls = getattr(owner, "cls", None)
        if isinstance(owner, (External, Module, TracedClass, Instance)) or (
            cls and cls.member(call.name)
        ):
            return join(*(self.call_value(one, call) for one in self.member(owner, call.name)))
        if isinstance(owner, (Table, Result)) and call.name in ("get", "pop", "setdefault"):
            return self.get(owner, call)
        if isinstance(owner, Table):
            return self.call_dict_method(owner, call)
        if (
            isinstance(owner, Items)
            and call.name in ("append", "add", "extend")
            and call.positional
        ):
            added = call.positional[0]
            owner.slots.append(elements(added) if call.name == "extend" else added)
            owner.exact = False
        return (owner,) if isinstance(owner, Result) and owner.flat else unknown()

    def get(self, owner: Table | Result, call: Call) -> Values:
        if not call.positional:
            return unknown()
        keys, key, default = call.positional[0], call.node.args[0], call.values("default", 1)
        if call.name == "setdefault" and isinstance(owner, Table):
            place = Place(call.source, Form.OTHER_WRITE, call.node)
            self.write_under(owner, keys, key, place, default)
        return join(self.item(owner, keys, key, call.node, call.frame), default)

    def call_dict_method(self, table: Table, call: Call) -> Values:
        if call.name == "update":
            self.fill(table, call)
        elif call.name in ("copy", "to_dict"):
            kind = Kind.CONFIG if (table.kind, call.name) == (Kind.CONFIG, "copy") else Kind.DICT
            return (self.copy_of([table], kind),)
        elif call.name == "items":
            return (Items([(Items([(KeyOf(table),), table.all_values()]),)], exact=False),)
        elif call.name == "keys":
            return (table,)
        elif call.name == "values":
            return (Items([table.all_values()], exact=False),)
        elif call.name == "add_argument":
            self.add_option(call)
        elif call.name in ("parse_args", "parse_known_args"):
            return self.options(call)
        elif call.name not in _HARMLESS:
            escape(call.all_values())
        return unknown()

    def copy_of(self, tables: list[Table], kind: Kind) -> Table:
        copy = Table(kind, branches=self.branches).take(tables)
        copy.bases = list(tables) if len(tables) == 1 else []
        copy.cls = tables[0].cls if kind is Kind.CONFIG and tables else None
        return copy

    def fill(self, table: Table, call: Call) -> Table:
        """`dict(...)` and `update(...)`."""
        given = join(*call.positional, call.spread)
        table.take(only(Table, given))
        if only(Items, given):
            table.others = join(table.others, elements(elements(given)))
        self.add_keywords(table, call, Form.KEYWORD, {name: name for name in call.keywords})
        return table

    def add_keywords(self, table: Table, call: Call, form: Form, keys: dict[str, str]) -> None:
        """`keys` has the key for each keyword that is to be added."""
        for keyword in call.node.keywords:
            if keyword.arg in keys:
                place = Place(call.source, form, call.node, keyword.value)
                self.add_entry(table, keys[keyword.arg], keyword, place, call.keywords[keyword.arg])

    def add_option(self, call: Call) -> None:
        flags = [flag for values in call.positional for flag in strings(values)]
        names = strings(call.values("dest")) or sorted(flags, key=len, reverse=True)
        default = call.values("default")
        if strings(call.values("action")) == ["store_true"]:
            default = default or (Constant(False),)
        if names and default:
            self.option_defaults[names[0].lstrip("-").replace("-", "_")] = default

    def options(self, call: Call) -> Values:
        """Each option is its default, or else whatever the command line says."""
        table, place = Table(), Place(call.source, Form.OTHER_WRITE, call.node)
        for name, default in self.option_defaults.items():
            self.add_entry(table, name, None, place, default)
        return (table,) if call.name == "parse_args" else (Items([(table,), unknown()]),)

    def call_value(self, callee: Any, call: Call) -> Values:
        if isinstance(callee, TracedFunction):
            return self.inline(callee, call)
        if isinstance(callee, TracedClass):
            return (self.instantiate(callee, call),)
        if isinstance(callee, External):
            return self.call_external(replace(call, name=callee.name))
        escape(call.all_values())
        return unknown()

    def instantiate(self, cls: TracedClass, call: Call | None) -> Any:
        made = self.make(cls, call)
        cls.instance = cls.instance or made
        constructors = only(TracedFunction, self.bound(cls.member("__init__"), made))
        for constructor in constructors:
            self.inline(constructor, call or Arguments([], {}, ()))
        if call and not constructors and isinstance(made, Instance):
            made.attributes |= call.keywords
            escape(join(*call.positional, call.spread))
        return made

    def call_external(self, call: Call) -> Values:
        name, first = last_part(call.name), call.values("", 0)
        if name in _COPIES:
            if name in ("copy", "deepcopy") and not only(Table, first):
                return first
            is_config = name != "dict" and any(t.kind is Kind.CONFIG for t in only(Table, first))
            kind = Kind.CONFIG if is_config else Kind.DICT
            return (self.fill(self.copy_of(only(Table, first), kind), call),)
        if name == "deep_update":
            for table in only(Table, first):
                table.take(only(Table, call.values("new_dict", 1)))
            return first
        if call.name.startswith(("ray.", "rlmodule_rnn.")):
            return self.call_ray(call)
        if call.name in _LISTS:
            return (Items([elements(first)], exact=False),)
        if call.name in ("enumerate", "zip"):
            slots = [unknown()] * (call.name == "enumerate") + [*map(elements, call.positional)]
            return (Items([(Items(slots),)], exact=False),)
        if call.name in ("setattr", "getattr", "hasattr", "vars") or name == "partial":
            escape(join(call.all_values()))
        # The callee's parameters have the names of these keys.
        escape(call.spread)
        return unknown()

    def inline(self, function: TracedFunction, arguments: Arguments) -> Values:
        node, given = function.node, arguments.all_values()
        has_dict = any(map(may_be_a_config, given))
        is_wanted = has_dict or (function.source in self.relevant and node not in self.idle)
        self.entered[node] += 1
        over = self.entered[node] > MAX_ENTRIES[has_dict] or len(self.stack) >= MAX_DEPTH
        if not is_wanted or over or node in self.stack:
            escape(given)
            self.covered[node] = self.covered.get(node, False) and not over
            return unknown()
        self.covered.setdefault(node, True)
        before = self.trace.size
        frame = self.enter(function, arguments)
        returned = join(*(values for _, values in frame.returns)) or unknown()
        is_vague = all(getattr(value, "kind", None) is Kind.UNKNOWN for value in returned)
        if is_vague and self.trace.size == before and not has_dict:
            self.idle.add(node)
        return returned

    def enter(self, function: TracedFunction, arguments: Arguments) -> Frame:
        node = function.node
        frame = Frame(function.source, function.frame, function=function)
        self.bind_parameters(frame, function, arguments)
        outer = self.branches
        self.stack.append(node)
        try:
            if isinstance(node, ast.Lambda):
                frame.returns.append((node.body, self.evaluate(node.body, frame)))
            else:
                self.run(node.body, frame)
        finally:
            self.stack.pop()
            self.branches = outer
        return frame

    def bind_parameters(self, frame: Frame, function: TracedFunction, arguments: Arguments) -> None:
        spec, positional = function.node.args, arguments.positional
        names = [argument.arg for argument in (*spec.posonlyargs, *spec.args)]
        defaults: dict[str, Any] = dict(zip(names[::-1], spec.defaults[::-1], strict=False))
        defaults |= {a.arg: d for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if d}
        if function.receiver is not None and names:
            frame.names[names.pop(0)] = (function.receiver,)
        given = dict(zip(names, positional, strict=False)) | arguments.keywords
        spread = only(Table, arguments.spread)
        named = [*names, *(argument.arg for argument in spec.kwonlyargs)]
        for name in named:
            values = given.get(name, ())
            if not values:
                values = join(*(table.known(name) for table in spread))
                escape(table for table in spread if table.written(name))
                if name in defaults:
                    values = join(values, self.evaluate(defaults[name], function.frame))
            for table in only(Table, values):
                table.passed = True
            # A caller that is not traced may pass another name, number or class.
            is_certain = values and not only(Constant, values) and not only(TracedClass, values)
            frame.names[name] = values if is_certain else join(values, unknown())
        if spec.vararg:
            rest = join(*positional[len(names) :]) or unknown()
            frame.names[spec.vararg.arg] = (Items([rest], exact=False),)
        if spec.kwarg:
            call = arguments if isinstance(arguments, Call) else None
            extra = Table(Kind.DICT if call else Kind.UNKNOWN, passed=True).take(spread)
            if call:
                keys = {name: name for name in call.keywords if name not in named}
                self.add_keywords(extra, call, Form.KEYWORD, keys)
            frame.names[spec.kwarg.arg] = (extra,)


def may_be_a_config(value: Any) -> bool:
    """Or a part of one, a result, or something that holds configs."""
    if isinstance(value, Table) and value.kind is Kind.DICT:
        names = value.names()
        nested = (t for t in only(Table, value.all_values()) if t.kind is not Kind.UNKNOWN)
        return (
            not names or not known.KNOWN.isdisjoint(names) or any(nested) or "custom_model" in names
        )
    return isinstance(value, Result) or getattr(value, "kind", Kind.UNKNOWN) is not Kind.UNKNOWN
