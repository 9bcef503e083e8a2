"""Traces the relevant files from their top, and then the functions that nothing called."""

from __future__ import annotations

import ast
from dataclasses import replace

from migrate.configs.trace.calls import may_be_a_config
from migrate.configs.trace.record import Arguments, Sink, Trace
from migrate.configs.trace.relevance import relevant_sources, words_of
from migrate.configs.trace.rllib import ANY, Rllib, ray_class
from migrate.configs.trace.values import (
    Kind,
    Module,
    Result,
    Table,
    TracedFunction,
    Values,
    only,
)
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.scopes import statements

#: How far up from a function with a config its callers are looked for.
_CALLER_LEVELS = 2
_RESULT_HOOKS = {"on_train_result", "on_trial_result", "on_result", "log_trial_result"}


def trace_project(project: Project) -> Trace:
    sources = relevant_sources(project)
    tracer = Rllib(project, set(sources))
    tracer.trace.sources = sources
    for source in sources:
        tracer.entered.clear()
        try:
            frame = tracer.module_frame(source)
        except RecursionError:
            tracer.trace.given_up.append(source)
            continue
        for node, _ in statements(source.tree):
            if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
                _add_exit(tracer, source, node.value, frame.names.get(node.targets[0].id, ()))
    _trace_uncalled(tracer)
    return tracer.trace


def _trace_uncalled(tracer: Rllib) -> None:
    """Functions that no traced code calls run with arguments that are not known."""
    done = 0
    while pending := tracer.functions[done:]:
        done = len(tracer.functions)
        fresh = {f.node: f for f in reversed(pending) if f.source in tracer.relevant}
        words = {function: words_of(function.source, node) for node, function in fresh.items()}
        wanted = {f for f, (own, tells) in words.items() if tells or _sees_a_config(tracer, f, own)}
        for _ in range(_CALLER_LEVELS):
            names = {_name_to_call(function) for function in wanted}
            wanted |= {f for f, (own, _) in words.items() if not names.isdisjoint(own)}
        called = {word for f in wanted for word in words[f][0] - {_name_to_call(f)}}
        # Callers first, so that their callees get real arguments.
        for function in sorted(fresh.values(), key=lambda f: _name_to_call(f) in called):
            if function in wanted and not tracer.covered.get(function.node):
                try:
                    _trace_function(tracer, function)
                except RecursionError:
                    tracer.trace.given_up.append(function.source)


def _name_to_call(function: TracedFunction) -> str:
    is_constructor = function.owner and function.name == "__init__"
    return function.owner.node.name if function.owner and is_constructor else function.name


def _sees_a_config(tracer: Rllib, function: TracedFunction, words: set[str]) -> bool:
    """Or an algorithm's class: in a variable of a module, or in an attribute of its object."""
    names = words & function.frame.names.keys()
    values = [value for name in names for value in tracer.lookup(name, function.frame)]
    attributes = getattr(function.owner and function.owner.instance, "attributes", {})
    values += [value for name in words & attributes.keys() for value in attributes[name]]
    modules = filter(None, (tracer.frame_of(module.path) for module in only(Module, values)))
    values += [v for frame in modules for n in words & frame.names.keys() for v in frame.names[n]]
    return any(map(ray_class, values)) or any(
        may_be_a_config(table) and table.names() for table in only(Table, values)
    )


def _trace_function(tracer: Rllib, function: TracedFunction) -> None:
    tracer.entered.clear()
    tracer.branches = (function,)
    if function.owner:
        receiver = function.owner.instance or tracer.instantiate(function.owner, None)
        if tracer.covered.get(function.node):
            return
        marks = {ast.unparse(d) for d in getattr(function.node, "decorator_list", ())}
        if "staticmethod" not in marks:
            owner = function.owner if "classmethod" in marks else receiver
            function = replace(function, receiver=owner)
    tracer.covered[function.node] = True
    arguments = function.node.args
    names = [argument.arg for argument in (*arguments.args, *arguments.kwonlyargs)]
    keywords: dict[str, Values] = {}
    if "result" in names and (function.name in _RESULT_HOOKS or "trial_id" in names):
        keywords["result"] = (Result(),)
    for name in {"algorithm", "trainer"}.intersection(names):
        if function.name.startswith("on_"):
            keywords[name] = (tracer.new_algorithm(()),)
    frame = tracer.enter(function, Arguments([], keywords, ()))
    if function.name != "get_default_config":
        for node, values in frame.returns:
            _add_exit(tracer, frame.source, node, values)


def _add_exit(tracer: Rllib, source: Source, node: ast.expr, values: Values) -> None:
    configs = [
        table for table in only(Table, values) if table.kind is Kind.CONFIG and not table.cls
    ]
    if configs and len(configs) == len(values):
        tracer.order += 1
        algorithms = frozenset().union(*(c.algorithms for c in configs)) or frozenset({ANY})
        exit_ = Sink(source, node, node, configs, algorithms, None, configs[0].branches)
        exit_.order = tracer.order
        tracer.trace.exits.append(exit_)
