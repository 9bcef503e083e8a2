"""Names and methods that a model uses and nothing defines."""

from __future__ import annotations

import ast
import builtins
import re
from collections.abc import Iterator
from functools import lru_cache

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Models, is_dqn_model
from migrate.models.analysis.names import INHERITED_METHODS, RLMODULE_NAMES
from migrate.models.checks.training import ENTRIES, methods_run_by
from migrate.source.classes import Class, attributes_of_self
from migrate.source.file import Source
from migrate.source.scopes import Reference, last_part, spans

_IMPLICIT = {*dir(builtins), "__class__", "__file__", "__module__", "__path__", "__qualname__"}
_LOOSE_BINDING = re.compile(r":=|\b(global|nonlocal|match|type +\w+ *[=[]|(def|class) +\w+\[)")
_OF_DQN_MODELS = {
    "advantage_module",
    "value_module",
    "get_q_value_distributions",
    "get_state_value",
}
_SETS_BY_NAME = ("setattr", "__getattr__", "add_module", "register_module", "__dict__", "vars(")


@lru_cache(maxsize=4096)
def undefined_references(source: Source) -> list[Reference]:
    if "*" in source.scope.bindings:
        return []
    # Bindings that scopes do not track count everywhere in the file.
    loose = set()
    for node in ast.walk(source.tree) if _LOOSE_BINDING.search(source.text) else ():
        if isinstance(node, (ast.Global, ast.Nonlocal)):
            loose.update(node.names)
        elif isinstance(node, ast.NamedExpr):
            loose.add(node.target.id)
        elif isinstance(node, ast.pattern) or type(node).__name__.startswith(
            ("TypeVar", "ParamSpec")
        ):
            loose.add(getattr(node, "name", None) or getattr(node, "rest", ""))
    return [
        reference
        for reference in source.references
        if reference.parts[0] not in _IMPLICIT
        and reference.parts[0] not in loose
        and not reference.scope.lookup(reference.parts[0])
    ]


def check(models: Models, cls: Class) -> Iterator[Finding]:
    missing: dict[str, int] = {}
    for reference in undefined_references(cls.source):
        if spans(cls.node, reference.line):
            missing.setdefault(reference.parts[0], reference.line)

    relatives = {c for heir in (cls, *cls.descendants()) for c in heir.ancestry}
    externals = {name for relative in relatives for name in relative.externals}
    all_known = all(old_stack.base_kind(n) or old_stack.is_nn_module(n) for n in externals)
    dynamic = any(text in c.source.text for c in relatives for text in _SETS_BY_NAME)
    if all_known and not dynamic:
        defined = INHERITED_METHODS.union(RLMODULE_NAMES, *(c.defined_names for c in relatives))
        if any(map(is_dqn_model, relatives)):
            defined |= _OF_DQN_MODELS
        has_layers = any(last_part(name) in old_stack.WITH_LAYERS for name in externals)
        called = {node.func for node in ast.walk(cls.node) if isinstance(node, ast.Call)}
        # Only on the paths that RLlib runs; other methods may belong to a mixin that it added.
        run = (method for owner, method in methods_run_by(cls, *ENTRIES) if owner is cls)
        for node in (node for method in run for node in attributes_of_self(method)):
            inherited = node.attr.startswith("__") or has_layers
            if node in called and node.attr not in defined and not inherited:
                missing.setdefault(f"self.{node.attr}", node.lineno)
    for name, line in missing.items():
        yield Finding(
            cls.source.path, line, codes.UNDEFINED, f"{cls.name} uses {name}, which is not defined"
        )
