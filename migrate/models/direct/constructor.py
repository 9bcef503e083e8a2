"""`__init__` becomes the body of `setup`, whose keywords are the custom options."""

from __future__ import annotations

import ast
import re

import libcst as cst

from migrate.edit.layout import fits
from migrate.models.analysis.names import CONSTRUCTOR_ARGUMENTS
from migrate.models.direct.base_calls import Signature, is_model, rewrite_base_calls
from migrate.models.direct.flow import is_assigned_first, uses_of_argument
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.preconditions import check_method
from migrate.models.direct.signatures import rename_in_docstring, set_signature
from migrate.models.direct.tree import assignment, code, dotted, positional


def apply(hierarchy: Hierarchy) -> None:
    constructors = [m for m in hierarchy.methods("__init__") if is_model(m.owner.cls)]
    for member in (m for m in hierarchy.members if is_model(m.cls) and not m.method("__init__")):
        if (found := member.cls.find_method("__init__")) and not is_model(found[0]):
            raise Bailout(f"{member.name} has the constructor of the mixin {found[0].name}")
    if not constructors:
        return
    _check(hierarchy, constructors)
    signatures = {method: Signature.of(method) for method in constructors}
    for method, signature in signatures.items():
        rewrite_base_calls(method, signature)
    changed = _changed_attributes(hierarchy, signatures)
    hierarchy.remove("setup")
    for method, signature in signatures.items():
        _read_from_self(method, signature, changed)
        rename_in_docstring(method, {old: f"self.{new}" for new, old in signature.old.items()})
        returns = method.node.returns
        options = _options(method, signature, has_callers=bool(hierarchy.outside.constructions))
        set_signature(method, "setup", options, code(returns.annotation) if returns else "")


def _check(hierarchy: Hierarchy, constructors: list[Method]) -> None:
    for method in constructors:
        check_method(method)
    for member in hierarchy.members:
        if own := member.cls.scope.bindings.keys() & {*CONSTRUCTOR_ARGUMENTS, "__new__"}:
            raise Bailout(f"{member.name} defines `{min(own)}` itself")
    for method, tree in hierarchy.trees():
        if method.name != "__init__" and "__init__" in tree.members:
            raise Bailout(f"{method} calls a constructor")
    for source, reference in hierarchy.outside.constructions:
        call = reference.call
        assert call is not None
        by_name = {keyword.arg for keyword in call.keywords}
        by_name |= {"obs_space"} if "observation_space" in by_name else set()
        is_starred = None in by_name or any(isinstance(x, ast.Starred) for x in call.args)
        if not by_name.issuperset(CONSTRUCTOR_ARGUMENTS[len(call.args) :]) and not (
            is_starred and all(map(_takes_the_usual_five, constructors))
        ):
            raise Bailout(f"{source.path.name}:{reference.line} builds it with other arguments")


def _takes_the_usual_five(method: Method) -> bool:
    has_default = any(param.default for param in positional(method.node)[:6])
    return tuple(method.parameters[1:5]) == CONSTRUCTOR_ARGUMENTS[1:] and not has_default


def _changed_attributes(hierarchy: Hierarchy, signatures: dict[Method, Signature]) -> set[str]:
    """Those of the five that may come to differ from the arguments of the same name."""
    changed = set()
    for method, tree in hierarchy.trees():
        signature = signatures.get(method)
        for node in tree.stored_attributes():
            name, (target, value) = node.attr.value, assignment(tree.line_of(node))
            parameter = signature.old.get(name) if signature else None
            if target is not node or dotted(value) != parameter or tree.is_rebound(parameter):
                changed.add(name)
    return changed


def _read_from_self(method: Method, signature: Signature, changed: set[str]) -> None:
    bindings = []
    for attribute, parameter in signature.old.items():
        if attribute not in changed:
            method.drop_assignments(f"self.{attribute}", parameter)
        tree = method.tree
        uses = uses_of_argument(tree, parameter)
        differs = attribute in changed or any(map(tree.is_store, uses))
        if uses and not differs and not any(map(tree.runs_later, uses)):
            if not _makes_a_long_line(method, uses, f"self.{attribute}"):
                method.edit(dict.fromkeys(uses, f"self.{attribute}"))
                continue
        if not is_assigned_first(tree, uses):
            bindings.append(f"{parameter} = self.{attribute}")
    method.prepend(*bindings)


def _makes_a_long_line(method: Method, uses: list[cst.Name], new: str) -> bool:
    for statement in {method.tree.line_of(use) for use in uses}:
        column = method.column_of(statement)
        for line in code(statement).splitlines():
            longer = re.sub(rf"(?<![\w.]){uses[0].value}\b(?!=)", new, line)
            if fits(line, column) and not fits(longer, column):
                return True
    return False


def _options(method: Method, signature: Signature, has_callers: bool) -> list[str]:
    def written(param: cst.Param) -> str:
        bare = param.with_changes(
            comma=cst.MaybeSentinel.DEFAULT, whitespace_after_param=cst.SimpleWhitespace("")
        )
        return code(bare).strip()

    params, tree = method.node.params, method.tree
    options = list(map(written, positional(method.node)[1 + len(signature.old) :]))
    if isinstance(params.star_arg, cst.Param) and tree.uses(params.star_arg.name.value):
        raise Bailout(f"{method} uses *{params.star_arg.name.value}")
    if params.kwonly_params:
        options += ["*", *map(written, params.kwonly_params)]
    if rest := params.star_kwarg:
        # Without it, one unknown option would cost the class all the others.
        is_needed = options or method.owner.cls.children or has_callers
        if tree.uses(rest.name.value) or (is_needed and not signature.refuses_unknown):
            options.append(written(rest))
    return options
