"""The calls of base constructors go, or become `super().setup()`."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

import libcst as cst

from migrate.models.analysis.names import CONSTRUCTOR_ARGUMENTS
from migrate.models.analysis.old_stack import RUNTIME, is_nn_module
from migrate.models.direct.hierarchy import Bailout, Method
from migrate.models.direct.tree import assignment, code, dotted, method_call, only
from migrate.source.classes import Class, parameters
from migrate.source.scopes import last_name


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


def is_model(cls: Class) -> bool:
    return any(name.startswith(RUNTIME) for name in cls.externals)


def rewrite_base_calls(method: Method, signature: Signature) -> None:
    tree = method.tree
    changes: dict[Any, list[Any]] = {}
    earlier: list[Class | None] = []
    has_run = False
    for call in tree.find(cst.Call):
        if method_call(call, "__init__") is None or tree.runs_later(call):
            continue
        line = tree.line_of(call)
        if line not in method.statements or getattr(only(line), "value", None) is not call:
            raise Bailout(f"{method} calls a constructor inside another statement")
        parent, arguments = _callee(method, call)
        is_mixin = parent is not None and not is_model(parent)
        # `nn.Module`'s constructor wipes the layers, and the root's the old five attributes.
        wipes = _wipes_layers(parent) if parent else not arguments
        if wipes and any(cls and (is_model(cls) or _wipes_layers(cls)) for cls in earlier):
            raise Bailout(f"{method} calls one base constructor after another")
        if arguments and not is_mixin and any(not cls or _sets_the_five(cls) for cls in earlier):
            raise Bailout(f"{method} gives the five arguments to two constructors")
        before = method.statements[: method.statements.index(line)]
        stores = [tree.line_of(node) for node in tree.stored_attributes()]
        builds = any(x in before and isinstance(assignment(x)[1], cst.Call) for x in stores)
        if has_run and wipes and builds:
            raise Bailout(f"{method} builds something that a later base constructor may wipe")
        has_run = True
        if arguments or parent:
            earlier.append(parent)
        if not is_mixin:
            lines = _in_place_of(method, signature, line, parent, arguments) if arguments else []
            changes[line] = [cst.parse_statement(text) for text in lines]
    method.edit(changes)


def _constructor_calls(cls: Class) -> list[ast.Call]:
    nodes = (node for c in cls.ancestry for node in ast.walk(c.methods.get("__init__", ast.Pass())))
    return [x for x in nodes if isinstance(x, ast.Call) and last_name(x.func) == "__init__"]


def _wipes_layers(cls: Class) -> bool:
    is_layer = is_model(cls) or any(map(is_nn_module, cls.externals))
    return is_layer and any(len(x.args) + len(x.keywords) < 2 for x in _constructor_calls(cls))


def _sets_the_five(cls: Class) -> bool:
    attributes = (node for owner in cls.ancestry for node in owner.own_attributes())
    return is_model(cls) and any(
        x.attr == "view_requirements"
        or (x.attr in CONSTRUCTOR_ARGUMENTS and isinstance(x.ctx, ast.Store))
        for x in attributes
    )


def _next_constructor(cls: Class, heir: Class) -> Class | None:
    """Where `super().__init__` of `cls` leads in an instance of `heir`. None for the root's."""
    for entry in heir.lineage[heir.lineage.index(cls) + 1 :]:
        if isinstance(entry, str):
            if entry.startswith(RUNTIME):
                break
        elif "__init__" in entry.methods:
            return entry
    return None


def _callee(method: Method, call: cst.Call) -> tuple[Class | None, list[cst.Arg]]:
    """The user's class whose constructor this calls, if any, and the arguments after `self`."""
    receiver, owner = method_call(call, "__init__"), method.owner
    if isinstance(receiver, cst.Call) and dotted(receiver.func) == "super":
        if receiver.args and dotted(receiver.args[0].value) != owner.name:
            raise Bailout(f"{method} skips a class in its call of super()")
        found = [_next_constructor(owner.cls, x) for x in (owner.cls, *owner.cls.descendants())]
        if len(set(found)) > 1 and not all(map(is_model, filter(None, found))):
            raise Bailout(f"{method} reaches a mixin's constructor in some subclasses only")
        parent, arguments = next(filter(None, found), None), list(call.args)
    else:
        is_ours = owner.external(receiver).startswith((RUNTIME, "torch."))
        named = (c for c in owner.cls.ancestry[1:] if c.name == dotted(receiver).rpartition(".")[2])
        inherited = next((c.find_method("__init__") for c in named), None)
        if not (is_ours or inherited) or not call.args or dotted(call.args[0].value) != "self":
            raise Bailout(f"{method} calls {code(call.func)}")
        parent, arguments = None if is_ours or not inherited else inherited[0], list(call.args[1:])
    if parent and not is_model(parent):
        if any(
            len(x.args) + len(x.keywords) > 1 or any(isinstance(a, ast.Starred) for a in x.args)
            for x in _constructor_calls(parent)
        ):
            raise Bailout(f"the mixin {parent.name} hands arguments to another constructor")
    return parent, arguments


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
    if others := changed.keys() - {"num_outputs", "obs_space", "name"}:
        raise Bailout(f"{method} gives its base constructor another {min(others)}")
    if "obs_space" in changed and any(
        "view_requirements" in c.source.text for c in method.owner.cls.ancestry
    ):
        raise Bailout(f"{method} gives its base constructor another obs_space")
    for node in filter(is_assigned_before, tree.attributes()):
        name, (_, value) = node.attr.value, assignment(tree.line_of(node))
        is_same = dotted(value) == signature.old.get(name) and name not in changed
        if name in (*CONSTRUCTOR_ARGUMENTS, "view_requirements", "time_major") and not is_same:
            raise Bailout(f"{method} sets self.{name} before the base constructor does")
    lines = [f"self.{attribute} = {code(value)}" for attribute, value in changed.items()]
    if parent:
        receiver, options = method_call(only(line).value, "__init__"), list(map(_written, extra))
        cls = method.owner.cls
        is_next = all(_next_constructor(cls, x) is parent for x in (cls, *cls.descendants()))
        if isinstance(receiver, cst.Call) or (is_next and len(cls.bases) == 1):
            return [*lines, f"super().setup({', '.join(options)})"]
        return [*lines, f"{dotted(receiver)}.setup({', '.join(['self', *options])})"]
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
