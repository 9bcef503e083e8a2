"""Code that uses a member's old name on a port, or asks whether it has an RLModule's member."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis.lookups import Lookup, lookups_in, lookups_of
from migrate.models.analysis.models import Models, Status
from migrate.models.analysis.names import RENAME_PREFIX, RENAMED_STATE_METHOD, STATE_METHOD
from migrate.models.checks.training import own_classes
from migrate.source.classes import Class, attributes_of, parameters
from migrate.source.file import Source
from migrate.source.index import Symbol
from migrate.source.scopes import Function, dotted

_DATA_OF_RLLIB = ("catalog", "config", "inference_only", "learner_only", "observation_space")


def check(models: Models, cls: Class) -> Iterator[Finding]:
    if models.status(cls) is not Status.PORTED:
        return
    members = {name for relative in models.hierarchy(cls) for name in relative.defined_names}
    renamed = {
        name.removeprefix(RENAME_PREFIX): name for name in members if name.startswith(RENAME_PREFIX)
    }
    renamed[STATE_METHOD] = RENAMED_STATE_METHOD
    for owner in own_classes(models, cls):
        yield from _asking(owner.source, lookups_of(owner))
    for reference, symbol in models.project.symbols_in(cls.source, cls.node):
        if not (reference.call and symbol.source and symbol.source.path in models.project.files):
            continue
        for function, parameter in _receivers_of_self(models, symbol, reference.call):
            yield from _asking(symbol.source, lookups_in(function, parameter))
            for node in attributes_of(function, parameter):
                if new := renamed.get(node.attr):
                    message = f"{parameter}.{node.attr} is now {parameter}.{new}"
                    yield symbol.source.finding(node, codes.OLD_MEMBER_NAME, message)


def _asking(source: Source, lookups: Iterable[Lookup]) -> Iterator[Finding]:
    for lookup in lookups:
        # The generated code and its editors may use the port's own members inside a `try`.
        if not isinstance(lookup.node, ast.Attribute) or lookup.name in _DATA_OF_RLLIB:
            message = f"it asks for {lookup.name!r}, which an RLModule has of its own"
            yield source.finding(lookup.node, codes.ASKS_FOR_MEMBER, message)


def _receivers_of_self(
    models: Models, symbol: Symbol, call: ast.Call
) -> Iterator[tuple[Function, str]]:
    built = models.graph.class_of(symbol)
    if built:
        # For a model, this is `Parent.method(self)`, whose body was renamed with its class.
        function = None if models.status(built) else built.methods.get("__init__")
    else:
        function = symbol.binding.statement if symbol.binding else None  # type: ignore[assignment]
    if isinstance(function, Function):
        given = list(zip(parameters(function)[1 if built else 0 :], call.args, strict=False))
        given += [(keyword.arg, keyword.value) for keyword in call.keywords if keyword.arg]
        yield from ((function, name) for name, value in given if dotted(value) == ("self",))
