"""The calls of base constructors go, or become `super().setup()`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import libcst as cst

from migrate.models.analysis.names import CONSTRUCTOR_ARGUMENTS
from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.direct.hierarchy import Bailout, Method
from migrate.models.direct.tree import assignment, code, dotted, method_call, only
from migrate.source.classes import Class, parameters


@dataclass
class Signature:
    #: Attribute of the base class -> the parameter that brings the same value.
    old: dict[str, str]
    #: The names of `*args` and `**kwargs`, or "".
    rest: str
    keywords: str
    #: Whether it hands unknown options to the root class, which raises on any.
    refuses_unknown: bool = False

    @staticmethod
    def of(method: Method) -> Signature:
        params = method.node.params
        rest = params.star_arg.name.value if isinstance(params.star_arg, cst.Param) else ""
        if len(method.parameters) < len(CONSTRUCTOR_ARGUMENTS) and not rest:
            raise Bailout(f"{method} does not take the five arguments of a model")
        old = dict(zip(CONSTRUCTOR_ARGUMENTS, method.parameters, strict=False))
        return Signature(old, rest, params.star_kwarg.name.value if params.star_kwarg else "")


def rewrite_base_calls(method: Method, signature: Signature) -> None:
    tree = method.tree
    changes: dict[Any, list[Any]] = {}
    earlier: list[Class | None] = []
    for call in tree.find(cst.Call):
        if method_call(call, "__init__") is None:
            continue
        line = tree.line_of(call)
        if line not in method.statements or getattr(only(line), "value", None) is not call:
            raise Bailout(f"{method} calls a constructor inside another statement")
        parent, arguments = _callee(method, call)
        if any(earlier) or (earlier and arguments):
            # That would have wiped the parent's layers, or its attributes.
            raise Bailout(f"{method} calls one base constructor after another")
        before = method.statements[: method.statements.index(line)]
        stores = [tree.line_of(node) for node in tree.attributes() if tree.is_store(node)]
        if (
            changes
            and (parent or not arguments)
            and any(
                store in before and isinstance(assignment(store)[1], cst.Call) for store in stores
            )
        ):
            raise Bailout(f"{method} builds something that a later base constructor may wipe")
        lines = []
        if arguments:
            earlier.append(parent)
            lines = _in_place_of(method, signature, line, parent, arguments)
        changes[line] = [cst.parse_statement(text) for text in lines]
    method.edit(changes)


def _callee(method: Method, call: cst.Call) -> tuple[Class | None, list[cst.Arg]]:
    """The user's class whose constructor this calls, if any, and the arguments after `self`."""
    receiver, owner = method_call(call, "__init__"), method.owner
    parent = next((c for c in owner.cls.ancestry[1:] if "__init__" in c.methods), None)
    if isinstance(receiver, cst.Call) and dotted(receiver.func) == "super":
        if receiver.args and dotted(receiver.args[0].value) != owner.name:
            raise Bailout(f"{method} skips a class in its call of super()")
        return parent, list(call.args)
    is_ours = owner.external(receiver).startswith((RUNTIME, "torch."))
    # An earlier pass may have changed the base.
    is_ours |= any(x.module == RUNTIME and x.name == dotted(receiver) for x in owner.imports.added)
    is_parent = parent is not None and dotted(receiver).rpartition(".")[2] == parent.name
    if not (is_ours or is_parent) or not call.args or dotted(call.args[0].value) != "self":
        raise Bailout(f"{method} calls {code(call.func)}")
    return None if is_ours else parent, list(call.args[1:])


def _in_place_of(
    method: Method, signature: Signature, line: Any, parent: Class | None, arguments: list[cst.Arg]
) -> list[str]:
    tree = method.tree
    before = method.statements[: method.statements.index(line)]

    def is_assigned_before(node: cst.CSTNode) -> bool:
        return tree.is_store(node) and any(outer in before for outer in tree.around(node))

    names = parameters(parent.methods["__init__"])[1:6] if parent else list(CONSTRUCTOR_ARGUMENTS)
    given, extra = _split(method, signature, arguments, names)
    changed = {
        attribute: value
        for attribute, value in given.items()
        if dotted(value) != signature.old.get(attribute)
        or any(map(is_assigned_before, tree.uses(dotted(value))))
    }
    if others := changed.keys() - {"num_outputs"}:
        raise Bailout(f"{method} gives its base constructor another {min(others)}")
    for node in filter(is_assigned_before, tree.attributes()):
        name, (_, value) = node.attr.value, assignment(tree.line_of(node))
        is_same = dotted(value) == signature.old.get(name) and name not in changed
        if name in (*CONSTRUCTOR_ARGUMENTS, "view_requirements", "time_major") and not is_same:
            raise Bailout(f"{method} sets self.{name} before the base constructor does")
    lines = [f"self.{attribute} = {code(value)}" for attribute, value in changed.items()]
    if parent:
        return [*lines, f"super().setup({', '.join(map(_written, extra))})"]
    _check_nothing_else(method, signature, extra)
    return lines


def _split(
    method: Method, signature: Signature, arguments: list[cst.Arg], names: list[str]
) -> tuple[dict[str, Any], list[cst.Arg]]:
    """The five arguments by their attributes, and the others. `*args` brings the missing ones."""
    given: dict[str, Any] = {}
    extra, passes_rest = [], False
    for position, argument in enumerate(arguments):
        keyword = argument.keyword.value if argument.keyword else ""
        if argument.star == "*":
            is_own = dotted(argument.value) == signature.rest and position >= len(signature.old)
            if not is_own or method.tree.is_rebound(signature.rest):
                raise Bailout(f"{method} gives its base constructor *{code(argument.value)}")
            passes_rest = True
        elif keyword in names:
            given[CONSTRUCTOR_ARGUMENTS[names.index(keyword)]] = argument.value
        elif not (keyword or argument.star or passes_rest) and position < 5:
            given[CONSTRUCTOR_ARGUMENTS[position]] = argument.value
        else:
            extra.append(argument)
    if len(given) < (len(signature.old) if passes_rest else 5):
        raise Bailout(f"{method} gives its base constructor fewer than five arguments")
    return given, extra


def _check_nothing_else(method: Method, signature: Signature, extra: list[cst.Arg]) -> None:
    for argument in extra:
        if argument.star == "**" and dotted(argument.value) == signature.keywords:
            if len(method.tree.uses(signature.keywords)) > 1:
                raise Bailout(f"{method} both reads **{signature.keywords} and passes it on")
            signature.refuses_unknown = True
        elif code(argument.value).strip("\"'") != "torch":
            raise Bailout(f"{method} gives its base constructor {code(argument.value)} as well")


def _written(argument: cst.Arg) -> str:
    keyword = f"{argument.keyword.value}=" if argument.keyword else ""
    return f"{argument.star}{keyword}{code(argument.value)}"
