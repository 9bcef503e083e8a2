"""Edits the calls through which an adapted project reaches its algorithms."""

from __future__ import annotations

import ast

from migrate.configs.rewrite.editor import Group
from migrate.configs.rewrite.handovers import UPGRADE
from migrate.configs.rewrite.script import Script, Scripts
from migrate.configs.survey import Survey
from migrate.configs.trace.record import Call
from migrate.project.scopes import dotted
from migrate.project.source import Source


def adapt_calls(survey: Survey, scripts: Scripts, plain: set[Source], version: str) -> None:
    """`plain` files keep RLlib's own algorithms."""
    trace = survey.trace
    nodes = [
        (handover.source, handover.algorithm_node)
        for handover in trace.handovers
        if handover.algorithm_node is not getattr(handover.place, "func", None)
    ]
    for call in {call.node: call for call in (*trace.calls, *trace.method_calls)}.values():
        if call.source in plain:
            continue
        if call.name.endswith("Tuner.restore"):
            nodes.append((call.source, call.argument("trainable", 1)))
        elif call.name in ("build", "build_algo"):
            _move_logger(scripts[call.source], call)
        elif call.name in (f"{UPGRADE}.upgrade_config", f"{UPGRADE}.upgrade_experiments"):
            if "written_for" not in call.keywords:
                last = [*call.node.args, *call.node.keywords][-1]
                end = scripts[call.source].item_span(call.node, last, last)[1]
                scripts[call.source].replace((end, end), f', written_for="{version}"')
    for source, node in dict.fromkeys(nodes):
        if node is not None and source not in plain and not _is_ours(survey, source, node):
            script = scripts[source]
            script.wrap(node, script.name_for(UPGRADE, "upgrade_algorithm", node.lineno) + "(", ")")


def _is_ours(survey: Survey, source: Source, node: ast.expr) -> bool:
    """Or will be, once the imports are changed."""
    project = survey.models.project
    named = node.func if isinstance(node, ast.Call) else node
    reference = next((r for r in project.references(source) if r.node is named), None)
    if reference is None or not dotted(named):
        return False
    symbol = project.resolve_reference(source, reference)
    cls = survey.models.graph.class_of(symbol)
    names = cls.externals if cls else [symbol.external]
    return any(name.startswith(("ray.rllib.", "ray.tune.registry.", UPGRADE)) for name in names)


def _move_logger(script: Script, call: Call) -> None:
    """`build_algo` no longer takes one."""
    node = call.argument("logger_creator", 1)
    if node is None or not isinstance(call.node.func, ast.Attribute):
        return
    item = next((k for k in call.node.keywords if k.value is node), node)
    script.remove_item(call.node, item, item)
    end = script.span(call.node.func)[1]
    settings = Group("{", [['"logger_creator": ', script.code(node)]], "}")
    update = Group("update_from_dict(", [[settings]], ")")
    script.replace((end - len(call.name), end), update, ".build_algo")
