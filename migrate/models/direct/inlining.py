"""Puts the body of `forward_rnn` in the place of its one call."""

from __future__ import annotations

import inspect
from typing import Any

import libcst as cst

from migrate.models.direct.comments import comments_in
from migrate.models.direct.folding import without_flattening
from migrate.models.direct.hierarchy import Method
from migrate.models.direct.tree import (
    Tree,
    assignment,
    bind_arguments,
    code,
    dotted,
    elements,
    only,
)


def inline(caller: Method, helper: Method) -> None:
    """Leaves both as they are unless the call is a statement of its own."""
    tree, uses = caller.tree, caller.tree.attributes(helper.name)
    call: Any = tree.parents[uses[0]] if len(uses) == 1 else None
    if not isinstance(call, cst.Call) or (line := tree.line_of(call)) not in caller.statements:
        return
    given, (target, value) = bind_arguments(call, helper.parameters), assignment(line)
    is_tail = isinstance(tree.parents[call], cst.Return)
    targets = [dotted(name) for name in elements(target) or ()]
    if not (
        is_tail or (value is call and len(targets) == 2 and all(map(str.isidentifier, targets)))
    ):
        return
    if given is None or len(given) != len(helper.parameters) or not _can_move(caller, helper):
        return
    later = caller.statements[caller.statements.index(line) + 1 :]
    replaced: list[Any] = []
    if not is_tail and _only_return(caller, later, targets):
        is_tail, replaced, later = True, later, []
    if not is_tail and not _ends_with_its_one_pair(helper):
        return
    live = {use.value for use in tree.variables if any(x in later for x in tree.around(use))}
    before = _take_arguments(caller, helper, given, live - set(targets))
    if not is_tail:
        _assign_results(helper, targets, live)
    body = [*map(cst.parse_statement, before), *helper.statements]
    blank = [cst.EmptyLine(indent=False)] * (caller.statements[0] is not line)
    above = [*line.leading_lines, *_comments_of(helper)]
    above = above if line.leading_lines else [*blank * bool(above), *above]
    body[0] = body[0].with_changes(leading_lines=[*above, *body[0].leading_lines])
    caller.edit({line: body} | {old: [] for old in replaced})
    footer = getattr(helper.node.body, "footer", ())
    empty = cst.IndentedBlock([cst.parse_statement("pass")], footer=footer)
    helper.replace(helper.node.with_changes(body=empty, leading_lines=[]))
    helper.remove()


def _only_return(caller: Method, lines: list[Any], pair: list[str]) -> bool:
    """Whether they return the pair, at most with the logits flattened."""
    *before, last = map(only, lines or [None])
    items = elements(last.value) if isinstance(last, cst.Return) else None
    if not items or [dotted(without_flattening(caller, items[0])), *map(dotted, items[1:])] != pair:
        return False
    steps = map(assignment, lines[: len(before)])
    return all(
        x and dotted(y) == dotted(without_flattening(caller, x)) == pair[0] for y, x in steps
    )


def _locals_of(method: Method) -> set[str]:
    tree = method.tree
    return {*method.parameters, *(use.value for use in tree.variables if tree.is_store(use))}


def _can_move(caller: Method, helper: Method) -> bool:
    """Whether every name will mean in the one method what it meant in two."""
    outer, inner = _locals_of(caller), _locals_of(helper)
    global_in_helper = {use.value for use in helper.tree.variables} - inner
    global_in_caller = {use.value for use in caller.tree.variables} - outer
    decorators = (getattr(x.decorator, "func", None) for x in helper.node.decorators)
    return (
        bool(helper.statements)
        and all(dotted(decorator).endswith("override") for decorator in decorators)
        and outer.isdisjoint(global_in_helper)
        and inner.isdisjoint(global_in_caller)
        and not any(map(caller.tree.runs_later, caller.tree.variables))
    )


def _ends_with_its_one_pair(helper: Method) -> bool:
    returns = helper.tree.returns()
    is_last = returns == [only(helper.statements[-1])]
    return is_last and len(elements(returns[0].value) or ()) == 2


def _rename(helper: Method, old: str, new: str) -> None:
    names = [param.name for param in helper.node.params.params if param.name.value == old]
    helper.edit(dict.fromkeys([*helper.tree.uses(old), *names], new))


def _take_arguments(
    caller: Method, helper: Method, given: dict[str, Any], live: set[str]
) -> list[str]:
    """Renames the helper's variables, and returns the lines that give its parameters a value."""
    values = [given[name] for name in helper.parameters]
    names = [dotted(value) for value in values]
    passed = {use.value for value in values for use in Tree(value).variables}
    # A parameter shares the caller's variable, unless it would overwrite one that is needed.
    own = _locals_of(helper)
    shared = [
        name
        if name.isidentifier() and names.count(name) == 1
        and (name == parameter or name not in own)
        and not (helper.tree.is_rebound(parameter) and name in live)
        else None
        for parameter, name in zip(helper.parameters, names, strict=True)
    ]  # fmt: skip
    same = {x for x, name in zip(helper.parameters, shared, strict=True) if x == name}
    for name in sorted((own & live | passed.intersection(helper.parameters)) - same):
        new = f"rnn_{name}"
        while caller.has_name(new) or helper.has_name(new):
            new += "_"
        _rename(helper, name, new)
    lines = []
    for parameter, variable, value in zip(helper.parameters, shared, values, strict=True):
        if variable:
            _rename(helper, parameter, variable)
        else:
            lines.append(f"{parameter} = {code(value)}")
    return lines


def _assign_results(helper: Method, targets: list[str], live: set[str]) -> None:
    for position, target in enumerate(targets):
        name = dotted((elements(helper.tree.returns()[0].value) or [])[position])
        is_own = name in _locals_of(helper) - {*helper.parameters, *targets, *live}
        if is_own and not helper.has_name(target):
            _rename(helper, name, target)
    values = elements(helper.tree.returns()[0].value) or []
    pairs = [(t, _whole(x)) for t, x in zip(targets, values, strict=True) if dotted(x) != t]
    lines = [f"{target} = {value}" for target, value in pairs]
    if len(pairs) == 2 and Tree(values[1]).uses(targets[0]):
        both = f"{', '.join(targets)} = {pairs[0][1]}, {pairs[1][1]}"
        lines = [both] if Tree(values[0]).uses(targets[1]) else lines[::-1]
    helper.edit({helper.statements[-1]: list(map(cst.parse_statement, lines))})


def _whole(node: cst.BaseExpression) -> str:
    """Its code, in brackets if it relied on those around it to go on over several lines."""
    try:
        return code(cst.parse_expression(code(node)))
    except cst.ParserSyntaxError:
        return f"({code(node)})"


def _comments_of(helper: Method) -> list[cst.EmptyLine]:
    """Those above it, and its docstring as more of them."""
    lines = [line for line in helper.node.leading_lines if line.comment]
    first: Any = helper.node.body.body[0]
    if first is not helper.statements[0]:
        texts = inspect.cleandoc(only(first).value.evaluated_value).splitlines()
        comments = [*comments_in(first), *(cst.Comment(f"# {x}".strip()) for x in texts)]
        lines += [cst.EmptyLine(comment=comment) for comment in comments]
    return lines
