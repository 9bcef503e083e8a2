"""A built-in network inside the model hands back its embeddings instead of keeping them."""

from __future__ import annotations

import libcst as cst

from migrate.analysis import old_stack
from migrate.rewrite.direct.family import Family, Method, Obstacle, is_pure
from migrate.rewrite.direct.tree import assignment, bind_arguments, code, dotted, elements, literal

_NETWORKS = {f"{old_stack.RUNTIME}.{name}" for name in old_stack.NETWORKS}


def apply(family: Family) -> None:
    networks = _networks(family)
    asked = {
        name
        for method in family.methods("value_function")
        for call in method.tree.find(cst.Call)
        for name in networks
        if dotted(call.func) == f"self.{name}.value_function"
    }
    taken = {name for member in family.members for name in member.cls.defined_names}
    kept = {name: "_embeddings" if len(asked) == 1 else f"_{name}_embeddings" for name in asked}
    if taken & set(kept.values()):
        raise Obstacle(f"it has an attribute called {min(taken & set(kept.values()))}")
    for method in family.methods("forward"):
        for name in sorted(networks):
            while _rewrite_a_call(method, name, kept.get(name)):
                pass
    for name, attribute in kept.items():
        for method in family.methods("value_function"):
            calls = method.tree.find(cst.Call)
            old = [call for call in calls if dotted(call.func) == f"self.{name}.value_function"]
            method.edit(dict.fromkeys(old, f"self.{name}.values_from(self.{attribute})"))
        for method, tree in family.trees():
            if method.name in family.reached_from("forward", "value_function"):
                if any(_calls(name, call) for call in tree.find(cst.Call)):
                    raise Obstacle(f"{method} calls self.{name} in a way that is not understood")


def _networks(family: Family) -> set[str]:
    """The attributes that always hold one of the built-in networks."""
    verdicts: dict[str, bool] = {}
    for method, tree in family.trees():
        for node in filter(tree.is_store, tree.attributes()):
            target, value = assignment(tree.line_of(node))
            built = method.owner.external(value.func) if isinstance(value, cst.Call) else ""
            is_network = target is node and built in _NETWORKS
            verdicts[node.attr.value] = verdicts.get(node.attr.value, True) and is_network
    return {name for name, is_network in verdicts.items() if is_network}


def _calls(name: str, call: cst.Call) -> bool:
    return dotted(call.func) in (f"self.{name}", f"self.{name}.forward")


def _rewrite_a_call(method: Method, name: str, attribute: str | None) -> bool:
    tree, (input_dict, state, _) = method.tree, method.parameters[:3]
    for call in tree.find(cst.Call):
        given = bind_arguments(call, ("input_dict", "state", "seq_lens"))
        if dotted(call.func) != f"self.{name}" or not given or "input_dict" not in given:
            continue
        inputs = given.pop("input_dict")
        if dotted(inputs) == input_dict:
            # The network reads nothing else.
            key = method.owner.quoted("obs")
            method.edit({inputs: f"{{{key}: {input_dict}[{key}]}}"})
            return True
        entries = inputs.elements if isinstance(inputs, cst.Dict) else ()
        if attribute is None or [literal(getattr(e, "key", None)) for e in entries] != ["obs"]:
            continue
        if not all(map(is_pure, given.values())):
            continue
        new = f"self.{name}.logits_and_embeddings({code(entries[0].value)})"
        line, passed = tree.line_of(call), dotted(given.get("state"))
        target, value = assignment(line)
        targets = elements(target) or []
        if isinstance(tree.parents[call], cst.Return) and passed == state:
            logits = method.free_name("logits", "outputs")
            lines = [f"{logits}, self.{attribute} = {new}", f"return {logits}, {state}"]
            method.edit({line: list(map(cst.parse_statement, lines))})
            return True
        if value is call and len(targets) == 2 and isinstance(targets[1], cst.Name):
            # The network returns the state that it is given.
            is_unread = not any(map(tree.is_read, tree.uses(targets[1].value)))
            if is_unread or targets[1].value == passed:
                method.edit({targets[1]: f"self.{attribute}", call: new})
                return True
    return False
