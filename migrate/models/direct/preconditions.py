"""What must hold of a hierarchy before any of its methods can change."""

from __future__ import annotations

import re
from collections.abc import Collection

import libcst as cst

from migrate.models.analysis import old_stack
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.tree import Tree, code, dotted, method_call, positional
from migrate.source.scopes import last_part

_OLD_ENTRIES = ("forward", "value_function", "last_output", "_last_output", "__call__", "context")
_PLAIN_BASES = {
    f"{old_stack.RUNTIME}.PortedModule",
    f"{old_stack.RUNTIME}.PortedRecurrentModule",
    "abc.ABC",
    "object",
    "typing.Generic",
}
_HARMLESS_DECORATORS = ("torch.no_grad", "torch.enable_grad", "ray.rllib.utils.annotations.")
_INSPECTORS = {"super", "isinstance", "type", "hasattr", "getattr", "print", "id"}


def check_hierarchy(hierarchy: Hierarchy) -> None:
    for member in hierarchy.members:
        for base in member.cls.externals:
            if base not in _PLAIN_BASES and not old_stack.is_nn_module(base):
                name = last_part(base).replace("?", "a base that was not found")
                raise Bailout(f"{member.name} builds on the old methods of {name}")


def check_method(method: Method) -> None:
    """That it is an ordinary method, whose statements each have a line of their own."""
    node, tree, owner = method.node, method.tree, method.owner
    first = [param.name.value for param in positional(node)[:1]]
    if len(owner.cls.scope.bindings.get(method.name, ())) > 1:
        raise Bailout(f"{method} is defined twice")
    if first != ["self"] or node.asynchronous or tree.is_rebound("self"):
        raise Bailout(f"{method} is not a plain method with one `self`")
    for decorator in node.decorators:
        called = getattr(decorator.decorator, "func", decorator.decorator)
        name = owner.external(called)
        if not name.startswith(_HARMLESS_DECORATORS) and not name.endswith("abstractmethod"):
            if last_part(name) != "override":
                raise Bailout(f"{method} has the decorator @{dotted(called)}")
    if not isinstance(node.body, cst.IndentedBlock) or any(
        (
            isinstance(line, cst.SimpleStatementSuite)
            and any(isinstance(small, (cst.Return, cst.Assign, cst.Assert)) for small in line.body)
        )
        or (isinstance(line, cst.SimpleStatementLine) and len(line.body) > 1)
        for line in tree.nodes
    ):
        raise Bailout(f"{method} has several statements on one line")
    for name in ("locals", "vars", "eval", "exec"):
        if any(isinstance(tree.parents[use], cst.Call) for use in tree.uses(name)):
            raise Bailout(f"{method} calls {name}()")
    if any(isinstance(node, (cst.Yield, cst.Global, cst.Nonlocal)) for node in tree.nodes):
        raise Bailout(f"{method} uses `yield`, `global` or `nonlocal`")


def check_forward(hierarchy: Hierarchy) -> None:
    entries = hierarchy.methods("forward", "forward_rnn", "value_function")
    for method in entries:
        check_method(method)
    for member in hierarchy.members:
        for name in member.cls.defined_names & {*_OLD_ENTRIES, "forward_rnn"}:
            if name not in ("forward", "forward_rnn", "value_function") or not member.method(name):
                raise Bailout(f"{member.name} defines its own `{name}`")
    if not hierarchy.methods("forward", "forward_rnn"):
        raise Bailout("it has no `forward`")
    run = hierarchy.reached_from("forward", "forward_rnn", "value_function")
    for method, tree in hierarchy.trees():
        # Elsewhere the old calls still work, through the new methods.
        refused = _OLD_ENTRIES if method.name in run else _OLD_ENTRIES[2:]
        for node in tree.find(cst.Attribute):
            if node.attr.value in refused and _is_own(hierarchy, node.value):
                if not calls_its_parent(method, tree.parents[node]):
                    raise Bailout(f"{method} uses the model's own `{node.attr.value}`")
        calls = (tree.parents[use] for use in tree.uses("self"))
        if method.name in run and any(isinstance(call, cst.Call) for call in calls):
            raise Bailout(f"{method} calls the model itself")
        if _may_view_earlier_states(hierarchy, method, tree):
            raise Bailout(f"{method} may ask for the states of several earlier steps")


def calls_its_parent(method: Method, call: object) -> bool:
    """Whether it is `super().name(...)` in the method of that name, however it is spelled."""
    receiver, owner = method_call(call, method.name), method.owner
    if isinstance(receiver, cst.Call) and dotted(receiver.func) == "super":
        return not receiver.args or dotted(receiver.args[0].value) == owner.name
    if receiver is None or len(owner.node.bases) != 1:
        return False
    return dotted(receiver) == dotted(owner.node.bases[0].value)


def _may_view_earlier_states(hierarchy: Hierarchy, method: Method, tree: Tree) -> bool:
    views = [node for node in tree.find(cst.Attribute) if node.attr.value == "view_requirements"]
    if any(dotted(node.value) != "self" for node in views):  # It takes over those of a part.
        words = ("GTrXLNet", "AttentionWrapper", "state_out_")
        return any(any(method.owner.imports.project.mentioning(word)) for word in words)
    calls = (code(x) for x in tree.find(cst.Call) if dotted(x.func).endswith("ViewRequirement"))
    of_state = [text for text in calls if "state_out" in text]
    is_plain = all(re.search(r"shift=-1\b", text) for text in of_state)
    return bool(of_state) and not (is_plain and hierarchy.may_have_state)


def hands_on_self(hierarchy: Hierarchy, names: Collection[str]) -> bool:
    """Other code may then read and write any of its attributes."""
    trees = (tree for _, tree in hierarchy.trees(names))
    return any(_is_handed_on(tree, use) for tree in trees for use in tree.uses("self"))


def _is_own(hierarchy: Hierarchy, node: cst.BaseExpression) -> bool:
    names = {"self", *(member.name for member in hierarchy.members)}
    name = dotted(node.func if isinstance(node, cst.Call) else node).rpartition(".")
    return name[2] == "super" or (name[2] in names and name[0] != "self") or "Ported" in name[2]


def _is_handed_on(tree: Tree, use: cst.Name) -> bool:
    parent = tree.parents[use]
    if isinstance(parent, cst.Attribute):
        return parent.attr.value == "__dict__"
    called = dotted(tree.parents[parent].func) if isinstance(parent, cst.Arg) else ""
    return called not in _INSPECTORS and not called.endswith("__init__")
