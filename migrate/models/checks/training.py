"""Methods that the old stack's training called, or needed."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis import old_stack
from migrate.models.analysis.forms import direct_owner
from migrate.models.analysis.models import Models
from migrate.models.analysis.names import RENAME_PREFIX, RLMODULE_NAMES
from migrate.models.analysis.policies import POLICIES
from migrate.source.classes import UNKNOWN, Class, attributes_of_self, parameters
from migrate.source.collect import reachable
from migrate.source.scopes import Function, last_part

#: What RLlib calls, in either form.
ENTRIES = (
    *("__init__", "forward", "forward_rnn", "value_function"),
    *("setup", "_forward", "compute_values"),
)
_CENTRAL_CRITIC = re.compile(r"(central|joint|global)\w*_(value|vf|critic)|centrali[sz]ed_v")


def own_classes(models: Models, cls: Class) -> list[Class]:
    """The class and its mixins; the models among its ancestors are checked by themselves."""
    return [c for c in cls.ancestry if c is cls or models.status(c) is None]


def methods_run_by(cls: Class, *entries: str) -> list[tuple[Class, Function]]:
    """The methods of these names, and those that they reach through `self`."""

    def methods(name: str) -> list[tuple[Class, Function]]:
        return [(owner, owner.methods[name]) for owner in cls.ancestry if name in owner.methods]

    names = reachable(
        entries, lambda x: (a.attr for _, m in methods(x) for a in attributes_of_self(m))
    )
    return [found for name in names for found in methods(name)]


def check(models: Models, cls: Class) -> Iterator[Finding]:
    called = {method.name for _, method in methods_run_by(cls, *ENTRIES)}
    for owner in own_classes(models, cls):
        for name, method in owner.methods.items():
            message = f"{owner.name}.{name} is not called"
            if name == "custom_loss" and not _returns_first_argument(method):
                yield owner.finding(codes.CUSTOM_LOSS, message, method)
            elif name == "metrics":
                yield owner.finding(codes.METRICS, message, method)
            elif (
                _CENTRAL_CRITIC.search(name) and name not in called and not _may_call(models, name)
            ):
                yield owner.finding(codes.CENTRAL_CRITIC, message, method)
        for name in sorted(owner.defined_names):
            old = name.removeprefix(RENAME_PREFIX)
            if old != name and old in RLMODULE_NAMES | {"action_space", "model_config"}:
                yield owner.finding(codes.RENAMED, f"{owner.name}.{old} is now {name}")
    # A base class may leave the value function to its subclasses.
    if not any(map(_has_values, [cls, *cls.descendants()])):
        name = "compute_values" if direct_owner(cls, "_forward") else "value_function"
        message = f"{cls.name} has no {name} that returns a value"
        yield cls.finding(codes.NO_VALUE_FUNCTION, message, cls.methods.get(name))


def _may_call(models: Models, name: str) -> bool:
    """Whether a file of a ported policy names the method."""
    return any(POLICIES in source.text for source in models.project.mentioning(name))


def _returns(method: Function) -> list[ast.expr]:
    values = (node.value for node in ast.walk(method) if isinstance(node, ast.Return))
    return [value for value in values if value and getattr(value, "value", 0) is not None]


def _returns_first_argument(method: Function) -> bool:
    code = [node for node in method.body if not isinstance(getattr(node, "value", 0), ast.Constant)]
    return [ast.unparse(node) for node in code] == [f"return {p}" for p in parameters(method)[1:2]]


def _has_values(cls: Class) -> bool:
    found = cls.find_method("compute_values")
    if found and "run_value_function" not in ast.unparse(found[1]):
        return bool(_returns(found[1]))
    if found := cls.find_method("value_function"):
        return bool(_returns(found[1]))
    assigned = any("value_function" in owner.defined_names for owner in cls.ancestry)
    bases = {last_part(name) for name in cls.externals}
    return assigned or not bases.isdisjoint({UNKNOWN, *old_stack.WITH_LAYERS})
