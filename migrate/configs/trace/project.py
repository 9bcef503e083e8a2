"""Chooses the files to trace, and where in them to start."""

from __future__ import annotations

import ast
import re
from dataclasses import replace

from migrate.configs import table as known
from migrate.configs.trace.record import Handover, Trace
from migrate.configs.trace.rllib import ANY, Rllib
from migrate.configs.trace.values import Class, Function, Kind, Result, Table, Values, only
from migrate.project.index import Project
from migrate.project.scopes import statements
from migrate.project.source import Source

_TRAINS = re.compile(
    r"\bray\.(tune|air|train|rllib\.(agents|algorithms|contrib|callbacks))\b|register_custom_model"
    r"|from ray(\.rllib)? import|rlmodule_rnn\.upgrade|\.(rollouts|training|get_policy)\("
    r"|\.compute_(single_)?actions?\("
)
_QUOTED = re.compile(r"""["']([\w/]+)["']""")
_RESULT_WORDS = ("episode_", "timesteps_", "_stats", "_metrics", "episodes_", "sampler_", "policy_")
_IMPORTS = re.compile(r"^[ \t]*(?:from|import) .*", re.MULTILINE)
_RESULT_HOOKS = {"on_train_result", "on_trial_result", "on_result", "log_trial_result"}


def trace_project(project: Project) -> Trace:
    sources = _relevant_sources(project)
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
    _trace_uncalled(tracer, sources)
    return tracer.trace


def _relevant_sources(project: Project) -> list[Source]:
    sources = list(project.sources(neighbours=True))
    training = {
        source for source in sources if "ray" in source.text and _TRAINS.search(source.text)
    }
    if not training and not any("rllib" in s.text or "rlmodule_rnn" in s.text for s in sources):
        return []
    names = {s.path.parent.name if s.path.stem == "__init__" else s.path.stem for s in training}

    def is_relevant(source: Source) -> bool:
        text = source.text
        if source in training or _TRAINS.search(text):
            return True
        quoted = set(_QUOTED.findall(text))
        if not quoted.isdisjoint(known.OLD_KEYS) or "custom_model" in text:
            return True
        if any(w in key and known.is_old_result(key) for key in quoted for w in _RESULT_WORDS):
            return True
        return not names.isdisjoint(re.findall(r"\w+", " ".join(_IMPORTS.findall(text))))

    return list(filter(is_relevant, sources))


def _trace_uncalled(tracer: Rllib, sources: list[Source]) -> None:
    """Functions that no traced code calls run with arguments that are not known."""
    called = {name for s in sources for name in re.findall(r"(?<!def )\b(\w+)\(", s.text)}
    done = 0
    while pending := tracer.functions[done:]:
        done = len(tracer.functions)
        # Callers first, so that their callees get real arguments.
        pending.reverse()
        for function in sorted(pending, key=lambda f: f.name in called):
            source = function.frame.source
            if source in tracer.relevant and not tracer.covered.get(function.node):
                try:
                    _trace_function(tracer, function)
                except RecursionError:
                    tracer.trace.given_up.append(source)


def _trace_function(tracer: Rllib, function: Function) -> None:
    tracer.entered.clear()
    tracer.branches = (function,)
    if function.owner:
        receiver = _instance_of(tracer, function.owner)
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
    frame = tracer.enter(function, [], keywords, None)
    if function.name != "get_default_config":
        for node, values in frame.returns:
            _add_exit(tracer, frame.source, node, values)


def _instance_of(tracer: Rllib, cls: Class) -> object:
    return cls.instance or tracer.instantiate(cls, None)


def _add_exit(tracer: Rllib, source: Source, node: ast.expr, values: Values) -> None:
    configs = [
        table for table in only(Table, values) if table.kind is Kind.CONFIG and not table.cls
    ]
    if configs and len(configs) == len(values):
        tracer.order += 1
        algorithms = frozenset().union(*(c.algorithms for c in configs)) or frozenset({ANY})
        exit_ = Handover(source, node, node, configs, algorithms, None, configs[0].branches)
        exit_.order = tracer.order
        tracer.trace.exits.append(exit_)
