"""Layers that outlive an instance, and `Repeated` observations."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Models, Status
from migrate.source.classes import Class
from migrate.source.file import Source
from migrate.source.reach import Reach, references_in
from migrate.source.scopes import Binding

_WITH_WEIGHTS = (
    *("Linear", "Bilinear", "Conv", "LSTM", "GRU", "RNN", "Embedding", "Parameter", "Lazy"),
    *("LayerNorm", "BatchNorm", "GroupNorm", "Multihead", "Transformer", "PReLU", "Slim"),
)
_REPEATED = {"Repeated", "RepeatedValues", "unbatch_all", "unbatch_repeat_dim"}


def check(models: Models) -> Iterator[Finding]:
    project = models.project
    for model in models.inside(Status.PORTED):
        cls = model.cls
        for bindings in cls.scope.bindings.values():
            if bindings[-1].value and _builds_layer(models, cls.source, bindings[-1]):
                message = f"{cls.name}.{bindings[-1].name} holds a layer"
                yield Finding(cls.source.path, bindings[-1].line, codes.CLASS_LEVEL_LAYER, message)
        seen = set()
        for reference in references_in(project, cls.source, cls.node):
            symbol = project.resolve_reference(cls.source, reference)
            binding = symbol.binding
            if symbol.source and binding and binding not in seen and binding.scope.parent is None:
                seen.add(binding)
                if binding.value and _builds_layer(models, symbol.source, binding):
                    message = f"{cls.name} uses the global layer {binding.name}"
                    yield Finding(cls.source.path, reference.line, codes.GLOBAL_LAYER, message)
        yield from _global_statements(cls)
        if not any(models.status(parent) for parent in cls.ancestry[1:]) and _reads_repeated(
            models, cls
        ):
            message = f"{cls.name} reads Repeated observations"
            yield Finding(cls.source.path, cls.node.lineno, codes.REPEATED, message)


def _builds_layer(models: Models, source: Source, binding: Binding) -> bool:
    for reference in references_in(models.project, source, binding.statement):
        if reference.call:
            symbol = models.project.resolve_reference(source, reference)
            if cls := models.graph.class_of(symbol):
                if any(name.startswith("torch.nn.") for name in cls.externals):
                    return True
            elif symbol.external.startswith(("torch.nn.", "rlmodule_rnn.", "ray.rllib.models.")):
                if old_stack.last_part(symbol.external).startswith(_WITH_WEIGHTS):
                    return True
    return False


def _global_statements(cls: Class) -> Iterator[Finding]:
    """`global SHARED`, with the layer built by the first instance and then kept by each."""
    declared = {n: s for s in ast.walk(cls.node) if isinstance(s, ast.Global) for n in s.names}
    for node in ast.walk(cls.node):
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Call):
            name = ast.unparse(node.targets[0])
            built = old_stack.last_part(ast.unparse(node.value.func))
            if name in declared and built.startswith((*_WITH_WEIGHTS, "Sequential")):
                message = f"{cls.name} builds the global layer {name}"
                yield Finding(cls.source.path, node.lineno, codes.GLOBAL_LAYER, message)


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
