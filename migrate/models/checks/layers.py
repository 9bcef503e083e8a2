"""Layers that outlive an instance, and `Repeated` observations."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis.models import Models, Status
from migrate.source.classes import Class
from migrate.source.file import Source
from migrate.source.reach import Reach
from migrate.source.scopes import Binding, last_part

_WITH_WEIGHTS = (
    *("Linear", "Bilinear", "Conv", "LSTM", "GRU", "RNN", "Embedding", "Parameter", "Lazy"),
    *("LayerNorm", "BatchNorm", "GroupNorm", "Multihead", "Transformer", "PReLU", "Slim"),
)
_REPEATED = {"Repeated", "RepeatedValues", "unbatch_all", "unbatch_repeat_dim"}


def check(models: Models, is_asynchronous: Callable[[Class], bool]) -> Iterator[Finding]:
    for model in models.inside(Status.PORTED):
        cls = model.cls
        for bindings in cls.scope.bindings.values():
            if bindings[-1].value and _builds_layer(models, cls.source, bindings[-1]):
                message = f"{cls.name}.{bindings[-1].name} holds a layer"
                yield Finding(cls.source.path, bindings[-1].line, codes.CLASS_LEVEL_LAYER, message)
        shared = [*_global_layers(models, cls), *_global_statements(cls)]
        yield from shared if shared and is_asynchronous(cls) else ()
        if not any(map(models.status, cls.ancestry[1:])) and _reads_repeated(models, cls):
            yield cls.finding(codes.REPEATED, f"{cls.name} reads Repeated observations")


def _global_layers(models: Models, cls: Class) -> Iterator[Finding]:
    seen = set()
    for reference, symbol in models.project.symbols_in(cls.source, cls.node):
        binding = symbol.binding
        if symbol.source and binding and binding not in seen and binding.scope.parent is None:
            seen.add(binding)
            if binding.value and _builds_layer(models, symbol.source, binding):
                message = f"{cls.name} uses the global layer {binding.name}"
                yield Finding(cls.source.path, reference.line, codes.GLOBAL_LAYER, message)


def _builds_layer(models: Models, source: Source, binding: Binding) -> bool:
    for reference, symbol in models.project.symbols_in(source, binding.statement):
        if reference.call:
            if cls := models.graph.class_of(symbol):
                if any(name.startswith("torch.nn.") for name in cls.externals):
                    return True
            elif symbol.external.startswith(("torch.nn.", "rlmodule_rnn.", "ray.rllib.models.")):
                if last_part(symbol.external).startswith(_WITH_WEIGHTS):
                    return True
    return False


def _global_statements(cls: Class) -> Iterator[Finding]:
    """`global SHARED`, with the layer built by the first instance and then kept by each."""
    declared = {n: s for s in ast.walk(cls.node) if isinstance(s, ast.Global) for n in s.names}
    for node in ast.walk(cls.node):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            name = ast.unparse(node.targets[0])
            built = last_part(ast.unparse(node.value.func))
            if name in declared and built.startswith((*_WITH_WEIGHTS, "Sequential")):
                message = f"{cls.name} builds the global layer {name}"
                yield cls.finding(codes.GLOBAL_LAYER, message, node)


def _reads_repeated(models: Models, cls: Class) -> bool:
    reach = Reach(models.project, [cls])
    names = {
        getattr(node, "id", None) or getattr(node, "attr", None)
        for statements in reach.statements.values()
        for statement in statements
        for node in ast.walk(statement)
    }
    return (
        not _REPEATED.isdisjoint(names)
        or "child_space" in names
        or {"lengths", "max_len", "values"} <= names
    )
