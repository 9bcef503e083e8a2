"""What `forward` left on `self` becomes local variables, and embeddings for the value function."""

from __future__ import annotations

import keyword
import re
from collections.abc import Collection

import libcst as cst

from migrate.models.direct.flow import is_assigned_first
from migrate.models.direct.guards import drop_guards
from migrate.models.direct.hidden_caches import check_no_other_cache
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.placeholders import drop_placeholders, is_placeholder
from migrate.models.direct.tree import Tree, dotted, literal

#: A third item in what `forward` returns, until the pass over the outputs.
EMBEDDINGS = "embeddings"


def apply(hierarchy: Hierarchy) -> None:
    forwards, critics = hierarchy.methods("forward"), hierarchy.methods("value_function")
    written = _stored(hierarchy, hierarchy.reached_from("forward"))
    for critic in critics:
        drop_guards(critic, written)
        if critic.has_name(EMBEDDINGS) or critic.has_name("batch") or critic.parameters:
            raise Bailout(f"{critic} has arguments, or a variable called batch or embeddings")
    carried = _carried(hierarchy, written)
    for name in carried:
        if reason := _why_not_local(hierarchy, name, is_carried=True):
            raise Bailout(f"`value_function` needs self.{name}, and {reason}")
    check_no_other_cache(hierarchy)

    own = sorted(_stored(hierarchy, {"forward", "value_function"}).keys() - set(carried))
    local = [name for name in own if not _why_not_local(hierarchy, name, is_carried=False)]
    labels = _labels(carried)
    notes = drop_placeholders(hierarchy, [*carried, *local])
    for method in forwards:
        variables: dict[str, str] = {}
        for name in (*carried, *local):
            variables[name] = _localise(method, name, notes, variables.values(), carried == [name])
        _return_embeddings(method, [(labels[name], variables[name]) for name in carried])
    for method in critics:
        for name in local:
            _localise(method, name, notes, taken=[EMBEDDINGS])
        for name in carried:
            key = f"[{method.owner.quoted(labels[name])}]" if len(carried) > 1 else ""
            method.edit(dict.fromkeys(method.tree.attributes(name), EMBEDDINGS + key))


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
    return [name for name in written if name in read]


def _why_not_local(hierarchy: Hierarchy, name: str, is_carried: bool) -> str | None:
    statements = (
        b.statement for m in hierarchy.members for b in m.cls.scope.bindings.get(name, ())
    )
    if any(getattr(statement, "value", "a definition") for statement in statements):
        return "the class defines that name too"
    if name in ("num_outputs", "obs_space", "name", "time_major", "training", "tower_stats"):
        return "the base class uses it"
    for method, tree in hierarchy.trees():
        uses = tree.attributes(name)
        if any(literal(text) == name for text in tree.find(cst.SimpleString) if _names(tree, text)):
            return f"{method} looks it up by name"
        if method.name == "__init__":
            if not all(is_placeholder(method, use) for use in uses):
                return f"{method} gives it a real value"
        elif method.name == "forward" or (method.name == "value_function" and not is_carried):
            if not is_assigned_first(tree, uses, needed_on_return=is_carried):
                return f"{method} does not always assign it first"
        elif method.name != "value_function" and uses:
            return f"{method} uses it too"
        elif any(tree.is_store(use) or _is_edited_in_place(tree, use) for use in uses):
            return f"{method} changes it"
    if where := hierarchy.outside.use_of(name):
        return f"{where} may use it too"
    # With no reader here, it was kept for someone else to look at.
    is_read = any(any(map(tree.is_read, tree.attributes(name))) for _, tree in hierarchy.trees())
    return None if is_read else "nothing reads it"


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
