"""What `forward` left on `self` becomes local variables, and embeddings for the value function."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection
from typing import Any

import libcst as cst

from migrate.models.direct.flow import is_assigned_first
from migrate.models.direct.guards import drop_guards
from migrate.models.direct.hidden_caches import has_hidden_cache
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.layers import values_by_attribute
from migrate.models.direct.placeholders import drop_placeholders, is_placeholder
from migrate.models.direct.preconditions import hands_on_self
from migrate.models.direct.returns import free_up
from migrate.models.direct.tree import Tree, code, dotted, literal

#: A third item in what `forward` returns, until the pass over the outputs.
EMBEDDINGS = "embeddings"


_AFTER_FORWARD = "# PortedModule calls this right after `_forward`, which leaves what it reads."
#: The base class uses these, so they stay attributes. They are the same for every batch.
_OF_THE_BASE = ("num_outputs", "obs_space", "name", "time_major", "training", "tower_stats")


def apply(hierarchy: Hierarchy) -> None:
    forwards, critics = hierarchy.methods("forward"), hierarchy.methods("value_function")
    written = _stored(hierarchy, hierarchy.reached_from("forward"))
    for critic in critics:
        drop_guards(critic, written)
        if critic.parameters:
            raise Bailout(f"{critic} has arguments")
        free_up(critic, EMBEDDINGS, "batch")
    cached = _carried(hierarchy, written)
    parts = _parts_asked(hierarchy)
    is_hidden = has_hidden_cache(hierarchy, parts) or not all(
        _can_travel(hierarchy, x) for x in cached
    )
    carried, parts = ([], []) if is_hidden else (cached, parts)
    own = sorted(_stored(hierarchy, {"forward", "value_function"}).keys() - set(cached))
    local = [name for name in (*carried, *own) if _is_local(hierarchy, name, name in carried)]
    labels = _labels([*carried, *parts])
    notes = drop_placeholders(hierarchy, local)
    for method in forwards:
        values: dict[str, str] = {}
        for name in local:
            values[name] = _localise(method, name, notes, values.values(), [*labels] == [name])
        values |= {
            name: _attribute(hierarchy, method, name) for name in carried if name not in local
        }
        values |= {name: f"self.{name}.last_embeddings()" for name in parts}
        _return_embeddings(method, [(label, values[name]) for name, label in labels.items()])
    for method in critics:
        for name in (name for name in local if name not in carried):
            _localise(method, name, notes, taken=[EMBEDDINGS])
        for name, label in labels.items():
            value = EMBEDDINGS + f"[{method.owner.quoted(label)}]" * (len(labels) > 1)
            calls = _calls_of(method, f"self.{name}.value_function")
            changes = dict.fromkeys(calls, f"self.{name}.values_from({value})")
            method.edit(
                changes if name in parts else dict.fromkeys(method.tree.attributes(name), value)
            )
        inherited = f"super().compute_values(batch, {EMBEDDINGS if labels else 'None'})"
        method.edit(dict.fromkeys(_calls_of(method, "super().value_function"), inherited))
        if is_hidden and isinstance(method.node.body, cst.IndentedBlock):
            first, note = method.statements[0], cst.EmptyLine(comment=cst.Comment(_AFTER_FORWARD))
            method.edit({first: first.with_changes(leading_lines=[note, *first.leading_lines])})


def _calls_of(method: Method, function: str) -> list[cst.Call]:
    return [call for call in method.tree.find(cst.Call) if code(call) == f"{function}()"]


def _parts_asked(hierarchy: Hierarchy) -> list[str]:
    """The attributes that always hold a port, whose values `value_function` takes."""

    def is_port(method: Method, value: Any) -> bool:
        is_sure = (
            method.name == "__init__" and value and method.tree.line_of(value) in method.statements
        )
        return bool(is_sure) and hierarchy.builds_a_port(method.owner, getattr(value, "func", None))

    critics = hierarchy.methods("value_function")
    trees = [tree for _, tree in hierarchy.trees(hierarchy.reached_from("value_function"))]
    # A part that the value function runs itself has nothing to hand over.
    run = {
        x.attr.value
        for tree in trees
        for x in tree.attributes()
        if not code(tree.parents[x]).endswith(".value_function")
    }
    return [
        name
        for name, values in values_by_attribute(hierarchy).items()
        if any(_calls_of(critic, f"self.{name}.value_function") for critic in critics)
        and name not in run
        and all(is_port(*pair) for pair in values)
        and all(
            values[0][0].owner.cls in m.owner.cls.ancestry for m in hierarchy.methods("forward")
        )
    ]


def _can_travel(hierarchy: Hierarchy, name: str) -> bool:
    """Whether the value that `forward` leaves is all that the value function needs of it."""
    critics = hierarchy.reached_from("value_function")
    for method, tree in hierarchy.trees():
        uses = tree.attributes(name)
        if any(_is_edited_in_place(tree, use) for use in uses):
            return False
        if method.name in critics and (
            _looks_up(tree, name)
            or (uses and method.name != "value_function")
            or any(map(tree.is_store, uses))
        ):
            return False
    return True


def _attribute(hierarchy: Hierarchy, forward: Method, name: str) -> str:
    """For a cache that other code reads too."""
    for method, tree in hierarchy.trees(("__init__", "forward", "forward_rnn")):
        uses = tree.attributes(name)
        is_set = any(tree.line_of(x) in method.statements for x in filter(tree.is_store, uses))
        is_set |= method.name != "__init__" and bool(uses) and is_assigned_first(tree, uses, True)
        if is_set and method.owner.cls in forward.owner.cls.ancestry:
            return f"self.{name}"
    return f"getattr(self, {forward.owner.quoted(name)}, None)"


def _stored(hierarchy: Hierarchy, methods: set[str]) -> dict[str, Method]:
    return {
        node.attr.value: method
        for method, tree in hierarchy.trees(methods)
        for node in tree.attributes()
        if tree.is_store(node) or _is_edited_in_place(tree, node)
    }


def _is_edited_in_place(tree: Tree, node: cst.Attribute) -> bool:
    """As in `self.cache["x"] = x` and `self.seen.append(x)`."""
    parent = tree.parents[node]
    if isinstance(parent, (cst.Subscript, cst.Attribute)) and tree.is_store(parent):
        return parent.value is node
    editors = r"append|extend|insert|update|add|setdefault|pop|clear|[a-z]\w*[a-z]_"
    return isinstance(parent, cst.Attribute) and bool(re.fullmatch(editors, parent.attr.value))


def _carried(hierarchy: Hierarchy, written: dict[str, Method]) -> list[str]:
    trees = [tree for _, tree in hierarchy.trees(hierarchy.reached_from("value_function"))]
    read = {node.attr.value for tree in trees for node in filter(tree.is_read, tree.attributes())}
    return [name for name in written if name in read and name not in _OF_THE_BASE]


def _is_local(hierarchy: Hierarchy, name: str, is_carried: bool) -> bool:
    statements = (
        b.statement for m in hierarchy.members for b in m.cls.scope.bindings.get(name, ())
    )
    if name in _OF_THE_BASE or any(getattr(x, "value", "a definition") for x in statements):
        return False
    for method, tree in hierarchy.trees():
        uses = tree.attributes(name)
        if method.name == "__init__":
            is_fine = all(is_placeholder(method, use) for use in uses)
        elif method.name == "forward" or (method.name == "value_function" and not is_carried):
            is_fine = is_assigned_first(tree, uses, needed_on_return=is_carried)
        else:
            is_fine = method.name == "value_function" or not uses
        if not is_fine or _looks_up(tree, name):
            return False
    run = hierarchy.reached_from("__init__", "forward", "value_function")
    if hierarchy.outside.use_of(name) or hands_on_self(hierarchy, run):
        return False
    # With no reader here, it was kept for someone else to look at.
    return any(any(map(tree.is_read, tree.attributes(name))) for _, tree in hierarchy.trees())


def _looks_up(tree: Tree, name: str) -> bool:
    return any(literal(text) == name and _names(tree, text) for text in tree.find(cst.SimpleString))


def _names(tree: Tree, text: cst.SimpleString) -> bool:
    """Whether the string is an argument of `getattr`, `register_buffer` or the like."""
    call = tree.parents[tree.parents[text]] if isinstance(tree.parents[text], cst.Arg) else None
    return bool(call and re.search(r"attr$|register_|add_module", dotted(call.func)))


def _labels(names: list[str]) -> dict[str, str]:
    short = {name: name.lstrip("_") for name in names}
    return short if len(set(short.values())) == len(names) else {name: name for name in names}


def _localise(
    method: Method,
    name: str,
    notes: dict[str, list[cst.EmptyLine]],
    taken: Collection[str],
    is_only: bool = False,
) -> str:
    tree = method.tree
    uses = tree.attributes(name)
    if not uses:
        return name
    short, first = name.lstrip("_"), tree.line_of(uses[0])
    if not short.isidentifier() or keyword.iskeyword(short) or short in ("batch", "kwargs"):
        short = "_" + name
    if short in taken or not _can_take_over(method, short, first):
        candidates = (short, EMBEDDINGS if is_only else f"{short}_out")
        short = method.free_name(*(name for name in candidates if name not in taken))
    if comments := notes.pop(name, None):
        method.edit({first: first.with_changes(leading_lines=[*first.leading_lines, *comments])})
    method.edit(dict.fromkeys(method.tree.attributes(name), short))
    method.drop_assignments(short, short)
    return short


def _can_take_over(method: Method, name: str, line: cst.BaseStatement) -> bool:
    """Whether a local variable of that name is dead once `line` has read it."""
    tree, statements = method.tree, method.statements
    if line not in statements or not isinstance(line, cst.SimpleStatementLine):
        return False
    earlier = statements[: statements.index(line) + 1]
    return (
        tree.is_rebound(name)
        and name not in method.parameters
        and all(
            any(outer in earlier for outer in tree.around(use))
            and not tree.runs_later(use)
            and not (tree.line_of(use) is line and tree.is_store(use))
            for use in tree.uses(name)
        )
    )


def _return_embeddings(method: Method, variables: list[tuple[str, str]]) -> None:
    changes = {}
    for node in method.tree.returns() if variables else ():
        assert isinstance(node.value, cst.Tuple)
        items = [(method.owner.quoted(label), variable) for label, variable in variables]
        used = method.column_of(node) + len("    Columns.EMBEDDINGS: ,")
        text = variables[0][1] if len(items) == 1 else method.owner.mapping(items, used)
        extra = cst.Element(cst.parse_expression(text))
        changes[node] = node.with_changes(
            value=node.value.with_changes(elements=[*node.value.elements, extra])
        )
    method.edit(changes)
