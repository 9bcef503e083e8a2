"""Puts `configure` or `upgrade_config` around a config where RLlib is given it."""

from __future__ import annotations

import ast
import re

from migrate.configs.rewrite.script import Script
from migrate.configs.trace.record import Call, Sink
from migrate.configs.trace.values import Kind
from migrate.edit.text import Kept
from migrate.models.analysis.old_stack import UPGRADE
from rlmodule_rnn.algorithms import IN_RLLIB, UPGRADED, algorithm_named


def config_class(script: Script, algorithm: str, line: int) -> str:
    return script.name_for(UPGRADED[algorithm].module, f"{algorithm}Config", line)


def _keyword(written_for: str | None) -> str:
    return f', written_for="{written_for}"' if written_for else ""


def old_config(script: Script, node: ast.expr, written_for: str | None) -> tuple[str, str]:
    """What goes before a new config and after it."""
    return script.name_for(UPGRADE, "old_config", node.lineno) + "(", f"{_keyword(written_for)})"


def keep_old_names(script: Script, call: Call, written_for: str | None) -> None:
    before, after = old_config(script, call.node, written_for)
    method = call.node.func
    if call.name == "from_dict" and isinstance(method, ast.Attribute):
        # The old names must work by the time that the dict is read.
        script.wrap(method.value, before, f"(){after}")
        script.rename(method, "update_from_dict")
    else:
        script.wrap(call.node, before, after)


def finish(script: Script, sink: Sink, upgrade: bool, written_for: str | None) -> None:
    node, line = sink.node, sink.place.lineno
    version = _keyword(written_for) if upgrade else ""
    if node is None:
        _add_config(script, sink, version)
        return
    if sink.experiments is not None:
        script.wrap(
            node, script.name_for(UPGRADE, "upgrade_experiments", line) + "(", f"{version})"
        )
        return
    kinds = {config.kind for config in sink.configs}
    dumped = _dumped(node)
    parents = {parent.kind for config in sink.configs for parent in config.parents}
    if dumped and parents == {Kind.CONFIG}:
        node, kinds = dumped, parents
    is_object = kinds == {Kind.CONFIG} or sink.algorithm_node is None
    tail = ".to_dict()" if sink.needs_dict and node is sink.node else ""
    if upgrade or not (is_object or _is_built_in(sink)):
        name = script.name_for(UPGRADE, "upgrade_config", line)
        if is_object:
            _wrap_chain(script, sink, node, name, tail, version)
        else:
            assert sink.algorithm_node is not None
            script.wrap(node, f"{name}(", f", {script.code(sink.algorithm_node)}{version}){tail}")
        return
    name = script.name_for("rlmodule_rnn", "configure", line)
    if is_object:
        _wrap_chain(script, sink, node, name, tail)
    else:
        cls = config_class(script, min(sink.algorithms), line)
        script.wrap(node, f"{name}({cls}().update_from_dict(", f")){tail}")


def _dumped(node: ast.expr) -> ast.expr | None:
    """The `config` of `config.to_dict()`."""
    method = node.func if isinstance(node, ast.Call) else None
    return method.value if isinstance(method, ast.Attribute) and method.attr == "to_dict" else None


def _is_built_in(sink: Sink) -> bool:
    """One of RLlib's own algorithms, named in place, gets a dict."""
    written = sink.algorithm_node
    name = getattr(written, "value", None) if isinstance(written, ast.Constant) else None
    name = name or getattr(written, "attr", None) or getattr(written, "id", "")
    return (
        sink.algorithms == {algorithm_named(str(name))}
        and sink.algorithms <= IN_RLLIB
        and {config.kind for config in sink.configs} == {Kind.DICT}
    )


def _wrap_chain(
    script: Script, sink: Sink, node: ast.expr, name: str, tail: str, version: str = ""
) -> None:
    """Where a chain of calls stands in brackets of its own, those become the call's."""
    outer = script.parents[script.parents[node]] if node is not sink.place else node
    is_built = outer is sink.place and outer is not node and sink.algorithm_node is None
    whole = outer if is_built else node
    (start, end), inner_end = script.span(whole), script.span(node)[1]
    opening = re.search(r"(?:=|return) *(\()[ \t]*\r?\n\s*\Z", script.text[:start][-400:])
    closing = re.compile(r"\s*\)").match(script.text, end)
    if not (opening and closing) or script.text[inner_end:end].count("#"):
        script.wrap(node, f"{name}(", f"{version}){tail}")
        return
    bracket = start - (opening.end() - opening.start(1))
    script.replace((bracket, bracket + 1), f"{name}(")
    version = version and f",\n{script.indent_at(start)}{version.removeprefix(', ')}"
    if is_built:
        dot = script.text.index(".", inner_end)
        script.replace((inner_end, closing.end()), version, Kept(closing.span()), Kept((dot, end)))
    elif tail or version:
        script.replace(closing.span(), version, closing[0].replace("\r", ""), tail)


def _add_config(script: Script, sink: Sink, version: str) -> None:
    """`PPO(env=...)` has the default config, and so the old default model."""
    call, algorithm = sink.place, sink.algorithm_node
    if isinstance(call, ast.Call) and algorithm is call.func and call.keywords:
        last = call.keywords[-1]
        if last.arg is not None:
            name = script.name_for(UPGRADE, "upgrade_config", call.lineno)
            span = script.item_span(call, last, last)
            script.replace(
                span, Kept(span), f", config={name}({{}}, ", script.kept(call.func), version, ")"
            )
