"""Calls of a parent's `forward` and `value_function`, and the inputs that a model hands on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst

from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.inputs import column_key
from migrate.models.direct.preconditions import calls_its_parent
from migrate.models.direct.tree import (
    assignment,
    bind_arguments,
    code,
    dotted,
    index_of,
    is_pure,
    method_call,
    operand,
)

_ARGUMENTS = ("input_dict", "state", "seq_lens")
_COPIES = ("dict", "copy", "copy.copy", "SampleBatch")


def forward_calls(method: Method) -> Iterator[tuple[cst.Call, list[Any]]]:
    """Each call of its parent's `forward`, with the three arguments."""
    for call in method.tree.find(cst.Call):
        if calls_its_parent(method, call):
            is_bound = isinstance(method_call(call, "forward"), cst.Call)
            given = bind_arguments(call, _ARGUMENTS if is_bound else ("self", *_ARGUMENTS)) or {}
            if not given.keys() >= set(_ARGUMENTS):
                raise Bailout(f"{method} gives its parent other than the three arguments")
            yield call, [given[name] for name in _ARGUMENTS]


def apply(hierarchy: Hierarchy) -> None:
    for method in hierarchy.methods("forward", "value_function"):
        calls = [call for call in method.tree.find(cst.Call) if calls_its_parent(method, call)]
        inherited = (m.owner.cls for m in hierarchy.methods(method.name))
        if calls and set(method.owner.cls.ancestry[1:]).isdisjoint(inherited):
            raise Bailout(f"{method} calls a parent that has no `{method.name}`")
        if method.name == "value_function":
            method.edit(dict.fromkeys(calls, "super().value_function()"))
            continue
        method.edit(
            {
                call: f"self.run_parent(super()._forward, {', '.join(map(code, given))})"
                for call, given in forward_calls(method)
            }
        )


def entry_of(method: Method, inputs: Any, key: str) -> str:
    """The code of `inputs[key]`. Of a dict that is written out, only that entry."""
    entries: list[Any] = list(inputs.elements) if isinstance(inputs, cst.Dict) else []
    for entry in reversed(entries):
        others = all(is_pure(other.value) for other in entries if other is not entry)
        if isinstance(entry, cst.StarredDictElement):
            if others and entry is entries[0]:
                return entry_of(method, entry.value, key)
            break
        if column_key(entry.key) == key and others:
            return code(entry.value)
        if column_key(entry.key) in (key, None):
            break
    return f"{operand(inputs)}[{method.owner.quoted(key)}]"


def spell_out_copies(method: Method, takes_apart: Callable[[cst.Call], bool]) -> None:
    """A copy of the input, changed and then handed on, becomes `{**input_dict, key: value}`.

    That is worth it only for a call of which a later step `takes_apart` the input.
    """
    for line in method.statements:
        target, value = assignment(line)
        if isinstance(target, cst.Name) and [dotted(_copied(value))] == method.parameters[:1]:
            last = method.tree.parents[method.tree.uses(target.value)[-1]]
            if isinstance(last, cst.Arg) and takes_apart(method.tree.parents[last]):
                return _spell_out(method, target.value, line)


def _copied(value: Any) -> Any:
    if isinstance(value, cst.Call) and dotted(value.func) in _COPIES and len(value.args) == 1:
        return value.args[0].value
    if isinstance(value, cst.Dict) and len(value.elements) == 1:
        return value.elements[0].value if not hasattr(value.elements[0], "key") else None
    return method_call(value, "copy")


def _spell_out(method: Method, name: str, line: Any) -> None:
    tree, source = method.tree, method.parameters[0]
    start = method.statements.index(line)
    block = method.statements[start + 1 :]
    _, *stores, last = tree.uses(name)
    if name == source:
        return
    entries = []
    for use, statement in zip(stores, block, strict=False):
        target, value = assignment(statement)
        if target is not tree.parents[use] or not column_key(index_of(target)):
            return
        entries.append(f"{code(target.slice[0])}: {code(value)}")
    if len(entries) < len(stores) or tree.line_of(last) is not block[len(stores) :][0]:
        return
    written = f"{{{', '.join([f'**{source}', *entries])}}}"
    method.edit({x: [] for x in (line, *block[: len(stores)])} | {last: written})
