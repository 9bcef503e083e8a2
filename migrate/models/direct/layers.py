"""What the attributes of a hierarchy are built from."""

from __future__ import annotations

from typing import Any

import libcst as cst

from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.direct.hierarchy import Hierarchy, Method
from migrate.models.direct.tree import assignment, code, dotted
from migrate.source.scopes import last_part

_ON_LAST_AXIS = set(
    """
    Dropout ELU GELU Identity LayerNorm LeakyReLU Linear Mish ReLU SELU SiLU Sigmoid SlimFC Softplus
    Tanh
    """.split()
)


def values_by_attribute(hierarchy: Hierarchy) -> dict[str, list[tuple[Method, Any]]]:
    """All that is assigned to each. None stands for a value that is not written out."""
    found: dict[str, list[tuple[Method, Any]]] = {}
    for method, tree in hierarchy.trees():
        for node in tree.attributes():
            target, value = assignment(tree.line_of(node))
            parent = tree.parents[node]
            if tree.is_store(node):
                pairs = zip(*(getattr(x, "elements", ()) for x in (target, value)), strict=False)
                paired = (new.value for old, new in pairs if old.value is node)
                made = value if target is node else next(paired, None)
                found.setdefault(node.attr.value, []).append((method, made))
            elif dotted(getattr(parent, "attr", None)) in ("add_module", "append", "extend"):
                found.setdefault(node.attr.value, []).append((method, None))
    return found


def _kind(method: Method, value: Any) -> str:
    name = method.owner.external(value.func) if isinstance(value, cst.Call) else ""
    return last_part(name) if name.startswith(("torch.nn.", RUNTIME)) else ""


def acts_on_last_axis(method: Method, value: Any) -> bool:
    if _kind(method, value) == "Sequential":
        return all(not x.star and acts_on_last_axis(method, x.value) for x in value.args)
    return _kind(method, value) in _ON_LAST_AXIS


def is_batch_first_rnn(method: Method, value: Any) -> bool:
    return _kind(method, value) in ("LSTM", "GRU", "RNN") and any(
        (dotted(x.keyword), code(x.value)) == ("batch_first", "True") for x in value.args
    )
