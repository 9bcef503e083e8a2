"""A built-in network inside the model hands back its embeddings instead of keeping them."""

from __future__ import annotations

from functools import partial

import libcst as cst

from migrate.models.analysis import old_stack
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.inputs import column_key
from migrate.models.direct.layers import values_by_attribute
from migrate.models.direct.parents import entry_of, spell_out_copies
from migrate.models.direct.tree import (
    assignment,
    bind_arguments,
    code,
    dotted,
    elements,
    index_of,
    is_pure,
    literal,
)

_NETWORKS = {f"{old_stack.RUNTIME}.{name}" for name in old_stack.NETWORKS}


def apply(hierarchy: Hierarchy) -> None:
    hierarchy.attempt([_rewrite_calls])  # If not, the pass over the caches has another way.


def _rewrite_calls(hierarchy: Hierarchy) -> None:
    networks = _networks(hierarchy)
    asked = {
        name
        for method in hierarchy.methods("value_function")
        for call in method.tree.find(cst.Call)
        for name in networks
        if dotted(call.func) == f"self.{name}.value_function"
    }
    taken = {name for member in hierarchy.members for name in member.cls.defined_names}
    kept = {name: "_embeddings" if len(asked) == 1 else f"_{name}_embeddings" for name in asked}
    if taken & set(kept.values()):
        raise Bailout(f"it has an attribute called {min(taken & set(kept.values()))}")
    for method in hierarchy.methods("forward"):
        for name in sorted(networks):
            spell_out_copies(method, partial(_calls, name))
            while _rewrite_a_call(method, name, networks[name], kept.get(name)):
                pass
    for name, attribute in kept.items():
        for method in hierarchy.methods("value_function"):
            calls = method.tree.find(cst.Call)
            old = [call for call in calls if dotted(call.func) == f"self.{name}.value_function"]
            method.edit(dict.fromkeys(old, f"self.{name}.values_from(self.{attribute})"))
        run = hierarchy.reached_from("forward", "value_function")
        for method, tree in hierarchy.trees(run):
            if any(_calls(name, call) for call in tree.find(cst.Call)):
                raise Bailout(f"{method} calls self.{name} in a way that is not understood")


def _networks(hierarchy: Hierarchy) -> dict[str, str]:
    """The attributes that always hold one of the built-in networks, and the key that it reads."""
    built = {
        name: {method.owner.external(getattr(value, "func", None)) for method, value in values}
        for name, values in values_by_attribute(hierarchy).items()
    }
    return {
        name: "obs_flat" if min(kinds).endswith("FullyConnectedNetwork") else "obs"
        for name, kinds in built.items()
        if len(kinds) == 1 and kinds <= _NETWORKS
    }


def _calls(name: str, call: cst.Call) -> bool:
    return dotted(call.func) in (f"self.{name}", f"self.{name}.forward")


def _rewrite_a_call(method: Method, name: str, reads: str, attribute: str | None) -> bool:
    tree, (input_dict, state, _) = method.tree, method.parameters
    for call in tree.find(cst.Call):
        given = bind_arguments(call, ("input_dict", "state", "seq_lens"))
        if not _calls(name, call) or not given or "input_dict" not in given:
            continue
        inputs = given.pop("input_dict")
        # Calling the network itself makes "obs_flat" from "obs". It reads nothing else.
        key = reads if dotted(call.func).endswith(".forward") else "obs"
        entries = inputs.elements if isinstance(inputs, cst.Dict) else ()
        has_all = any(isinstance(entry, cst.StarredDictElement) for entry in entries)
        if has_all or dotted(inputs) == input_dict:
            method.edit(
                {inputs: f"{{{method.owner.quoted(key)}: {entry_of(method, inputs, key)}}}"}
            )
            return True
        columns = {column_key(getattr(entry, "key", None)): entry.value for entry in entries}
        obs = columns.pop(key, None)
        if attribute is None or obs is None or None in columns:
            continue
        if not all(map(is_pure, (*given.values(), *columns.values()))):
            continue
        new = f"self.{name}.logits_and_embeddings({code(obs)})"
        line, passed = tree.line_of(call), dotted(given.get("state"))
        target, value = assignment(line)
        targets = elements(target) or []
        if isinstance(tree.parents[call], cst.Return) and passed == state:
            logits = method.free_name("logits", "outputs")
            lines = [f"{logits}, self.{attribute} = {new}", f"return {logits}, {state}"]
            method.edit({line: list(map(cst.parse_statement, lines))})
            return True
        if value is tree.parents[call] and literal(index_of(value)) == 0 and dotted(target):
            method.edit({line: f"{code(target)}, self.{attribute} = {new}"})
            return True
        if value is call and len(targets) == 2 and isinstance(targets[1], cst.Name):
            # The network returns the state that it is given.
            is_unread = not any(map(tree.is_read, tree.uses(targets[1].value)))
            if is_unread or targets[1].value == passed:
                method.edit({targets[1]: f"self.{attribute}", call: new})
                return True
    return False
