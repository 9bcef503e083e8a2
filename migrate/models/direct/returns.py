"""`forward` returns a pair that is written out; in the end, that pair becomes RLlib's dict."""

from __future__ import annotations

from typing import Any

import libcst as cst

from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.tree import code, elements


def check_signatures(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward"):
        params = method.node.params
        has_stars = isinstance(params.star_arg, cst.Param) or params.kwonly_params
        spare = params.star_kwarg and method.tree.uses(params.star_kwarg.name.value)
        if len(method.parameters) != 3 or has_stars or spare:
            raise Bailout(f"{method} does not take just (input_dict, state, seq_lens)")
        free_up(method, "batch", "kwargs")


def free_up(method: Method, *names: str) -> None:
    """Renames its variables that have the names of RLlib's arguments."""
    for name in filter(method.tree.uses, names):
        if not method.tree.is_rebound(name) and name not in method.parameters:
            raise Bailout(f"{method} uses a global called {name}")
        new = method.free_name(f"own_{name}")
        method.rename_variable(name, new)
        old = [p.name for p in method.tree.find(cst.Param) if p.name.value == name]
        method.edit(dict.fromkeys(old, new))


def spell_out(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward"):
        tree = method.tree
        changes: dict[Any, Any] = {}
        for node in tree.returns():
            items = elements(node.value)
            if items is not None and len(items) == 2:
                if isinstance(node.value, cst.List):
                    changes[node.value] = f"({', '.join(map(code, items))})"
            elif isinstance(node.value, cst.Call):
                state = method.free_name("state_out" if hierarchy.may_have_state else "_")
                pair = f"{method.free_name('logits')}, {state}"
                lines = [f"{pair} = {code(node.value)}", f"return {pair}"]
                changes[tree.line_of(node)] = list(map(cst.parse_statement, lines))
            else:
                raise Bailout(f"{method} returns something other than a pair")
        method.edit(changes)


def as_dicts(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward"):
        returns = method.tree.returns()
        method.edit(
            {method.tree.line_of(node): _as_dict(hierarchy, method, node) for node in returns}
        )


def _as_dict(hierarchy: Hierarchy, method: Method, node: cst.Return) -> str:
    owner, items = method.owner, elements(node.value) or []
    keys = ["ACTION_DIST_INPUTS", "STATE_OUT", "EMBEDDINGS"]
    entries = [
        (owner.column(key), code(item))
        for key, item in zip(keys, items, strict=False)
        if key != "STATE_OUT" or hierarchy.may_have_state
    ]
    return "return " + owner.mapping(entries, method.column_of(node) + len("return "))
