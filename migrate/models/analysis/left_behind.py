"""Tells a legacy subclass that an earlier run left out from one written for the port."""

from __future__ import annotations

import ast

from migrate.models.analysis.names import (
    RENAME_PREFIX,
    RENAMED_STATE_METHOD,
    RLMODULE_NAMES,
    STATE_METHOD,
)
from migrate.source.classes import Class, parameters
from migrate.source.scopes import last_name

#: What new code may set or override without taking a batch.
_SETTABLE = {"action_dist_cls", "history_length", "restores_observations", RENAMED_STATE_METHOD}


def is_left_behind(cls: Class) -> bool:
    """For a class whose root is a PortedModule already."""
    return _has_legacy_state(cls) or (len(cls.ancestry) > 1 and _has_legacy_names(cls))


def _has_legacy_names(cls: Class) -> bool:
    used = {node.attr for node in cls.own_attributes()}
    if used & {"run_init", "run_forward", "run_value_function", "state_as_dict"}:
        return False
    for name, method in cls.methods.items():
        if name in RLMODULE_NAMES and ("forward" in name or name == "compute_values"):
            return parameters(method)[1:2] != ["batch"]
    assigned = (cls.defined_names - cls.methods.keys()) & RLMODULE_NAMES
    inherited = {name for parent in cls.ancestry[1:] for name in parent.defined_names}
    uses_renamed = any(RENAME_PREFIX + name in inherited for name in used | cls.methods.keys())
    calls_own_setup = "setup" in cls.methods and "setup" in used
    return bool(assigned - _SETTABLE) or uses_renamed or calls_own_setup


def _has_legacy_state(cls: Class) -> bool:
    """Whether it still returns a state list."""
    method = cls.methods.get(STATE_METHOD)
    if method is None or RENAMED_STATE_METHOD in cls.methods:
        return False
    nodes = list(ast.walk(method))
    new_style = any(
        isinstance(node, (ast.Dict, ast.DictComp))
        or last_name(node) in ("dict", "state_as_dict")
        or (isinstance(node, ast.Subscript) and isinstance(getattr(node.slice, "value", 0), str))
        for node in nodes
    )
    return not new_style and any(isinstance(node, (ast.List, ast.ListComp)) for node in nodes)
