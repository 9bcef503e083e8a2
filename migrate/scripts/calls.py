"""Edits the calls through which an adapted project reaches its algorithms."""

from __future__ import annotations

import ast
import re

from migrate.configs.analysis import Analysis
from migrate.configs.rewrite.script import Script, Scripts, update_from_dict
from migrate.configs.trace.record import Call
from migrate.configs.trace.values import TracedFunction, only
from migrate.edit.text import Bracketed
from migrate.models.analysis.old_stack import UPGRADE
from migrate.source.file import Source
from migrate.source.scopes import dotted
from rlmodule_rnn._old_stack.tune import TRAINABLE_ARGUMENTS


def adapt_calls(analysis: Analysis, scripts: Scripts, plain: set[Source], version: str) -> None:
    """`plain` files keep RLlib's own algorithms."""
    trace = analysis.trace
    nodes = [
        (sink.source, sink.algorithm_node)
        for sink in trace.sinks
        if sink.algorithm_node is not getattr(sink.place, "func", None)
    ]
    for call in {call.node: call for call in trace.all_calls}.values():
        if call.source in plain:
            continue
        if function := old_trainable(call):
            nodes.append((call.source, function))
        if call.name.endswith("Tuner.restore"):
            nodes.append((call.source, call.argument("trainable", 1)))
        elif has_hidden_options(call):
            script = scripts[call.source]
            script.set(
                call.node.func,
                script.name_for(UPGRADE, "upgrade_run", call.node.lineno),
            )
            _add_version(script, call, version)
        elif call.name in ("build", "build_algo"):
            _move_logger(scripts[call.source], call)
        elif call.name in (f"{UPGRADE}.upgrade_config", f"{UPGRADE}.upgrade_experiments"):
            if "written_for" not in call.keywords:
                _add_version(scripts[call.source], call, version)
    for source, node in dict.fromkeys(nodes):
        if node is not None and source not in plain and not _is_ours(analysis, source, node):
            script = scripts[source]
            script.wrap(node, script.name_for(UPGRADE, "upgrade_algorithm", node.lineno) + "(", ")")


def old_trainable(call: Call) -> ast.expr | None:
    """A function with the arguments that only Ray 1's Tune passed."""
    if not re.fullmatch(
        r"ray\.tune\.(\w+\.)?(run|Tuner|with_parameters|with_resources)", call.name
    ):
        return None
    keyword = "run_or_experiment" if call.name.endswith(".run") else "trainable"
    node, functions = call.argument(keyword, 0), only(TracedFunction, call.values(keyword, 0))
    names = {argument.arg for function in functions for argument in function.node.args.args}
    is_old = not names.isdisjoint(TRAINABLE_ARGUMENTS)
    return node if is_old and not isinstance(node, ast.Call) else None


def has_hidden_options(call: Call) -> bool:
    return call.name in ("ray.tune.run", "ray.tune.tune.run") and bool(call.spread)


def _add_version(script: Script, call: Call, version: str) -> None:
    last = max([*call.node.args, *call.node.keywords], key=script.span)
    end = script.item_span(call.node, last, last)[1]
    start = script.span(last)[0]
    gap = f"\n{script.indent_at(start)}" if script.starts_line(start) else " "
    script.replace((end, end), f',{gap}written_for="{version}"')


def _is_ours(analysis: Analysis, source: Source, node: ast.expr) -> bool:
    """Or will be, once the imports are changed."""
    project = analysis.models.project
    named = node.func if isinstance(node, ast.Call) else node
    reference = next((r for r in source.references if r.node is named), None)
    if reference is None or not dotted(named):
        return False
    symbol = project.resolve_reference(source, reference)
    cls = analysis.models.graph.class_of(symbol)
    names = cls.externals if cls else [symbol.external]
    return any(name.startswith(("ray.rllib.", "ray.tune.registry.", UPGRADE)) for name in names)


def _move_logger(script: Script, call: Call) -> None:
    """`build_algo` no longer takes one."""
    node = call.argument("logger_creator", 1)
    if node is None or not isinstance(call.node.func, ast.Attribute):
        return
    item = next((k for k in call.node.keywords if k.value is node), node)
    script.remove_item(call.node, item, item)
    dot = script.text.rindex(".", 0, script.span(call.node.func)[1])
    settings = Bracketed("{", [['"logger_creator": ', script.code(node)]], "}")
    script.replace((dot, dot + 1), update_from_dict(settings), ".")
