"""`forward_rnn` and the `forward` around it become one method."""

from __future__ import annotations

import inspect
import re
from typing import Any

import libcst as cst

from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.direct.comments import comments_in
from migrate.models.direct.folding import UNFOLDED, without_flattening
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.tree import Tree, assignment, dotted, elements, only, positional
from migrate.source.classes import Class


def apply(hierarchy: Hierarchy) -> None:
    forwards, cores = hierarchy.methods("forward"), hierarchy.methods("forward_rnn")
    called = [m for m, tree in hierarchy.trees() if "forward_rnn" in tree.members]
    if not forwards:
        if called:
            raise Bailout(f"{called[0]} calls `forward_rnn`")
        for core in cores:
            _take_the_place_of_forward(hierarchy, core)
    elif len(forwards) == len(cores) == 1 and called == forwards:
        if forwards[0].owner is cores[0].owner:
            _inline(forwards[0], cores[0])
    for member in hierarchy.members:
        is_recurrent = f"{RUNTIME}.PortedRecurrentModule" in member.cls.externals
        inherited = any("forward" in cls.methods for cls in member.cls.ancestry)
        if forwards and member.method("forward_rnn") and is_recurrent and not inherited:
            raise Bailout(f"{member.name} has `forward_rnn` where its relatives have `forward`")
        bases = Tree(member.node, shallow=True)
        recurrent = [
            base.value
            for base in member.node.bases
            if member.external(base.value) == f"{RUNTIME}.PortedRecurrentModule"
        ]
        if recurrent and sum(map(_is_model, member.cls.bases)) > 1:
            raise Bailout(f"{member.name} inherits `forward` from two sides")
        if recurrent:
            plain = member.use(RUNTIME, "PortedModule")
            member.node = bases.edited(dict.fromkeys(recurrent, plain))
            for method in hierarchy.methods():
                if method.owner is member:
                    old = [use for base in recurrent for use in method.tree.uses(dotted(base))]
                    method.edit(dict.fromkeys(old, plain))


def _is_model(base: Class | str) -> bool:
    return any(name.startswith(RUNTIME) for name in getattr(base, "externals", [base]))


def _take_the_place_of_forward(hierarchy: Hierarchy, core: Method) -> None:
    """What the inherited `forward` did becomes the first line."""
    for method, tree in hierarchy.trees():
        words: list[Any] = [*tree.find(cst.Name), *tree.find(cst.SimpleString)]
        if any("time_major" in word.value for word in words):
            raise Bailout(f"{method} may put time first, which the inherited `forward` sees to")
    for source in core.owner.imports.project.mentioning("_time_major"):
        if re.search(r"_time_major\W+True", source.text):
            raise Bailout(f"{source.path.name} sets `_time_major`, which `forward` sees to")
    if f"{RUNTIME}.PortedRecurrentModule" not in core.owner.cls.externals or not core.parameters:
        raise Bailout(f"nothing calls {core}")
    if core.has_name("input_dict") and core.parameters[0] != "input_dict":
        raise Bailout(f"{core} has a variable called input_dict")
    inputs = core.parameters[0]
    if inputs == "input_dict":
        core.rename_variable(inputs, inputs := core.free_name("inputs"))
    if core.tree.uses(inputs):
        core.prepend(f'{inputs} = {UNFOLDED}["obs_flat"].float()')
    core.edit({positional(core.node)[1].name: "input_dict"})
    core.replace(core.node.with_changes(name=cst.Name("forward")))


def _inline(forward: Method, core: Method) -> None:
    """Only where `forward` ends by returning what `forward_rnn` returns."""
    tail = _tail_call(forward)
    if tail is None or core.node.decorators or not core.statements:
        return
    if len(forward.tree.attributes("forward_rnn")) > 1:
        return
    count, call = tail
    given = [dotted(arg.value) for arg in call.args if not (arg.keyword or arg.star)]
    if len(given) != len(call.args) or len(given) != len(core.parameters):
        return
    if not all(name.isidentifier() for name in given) or len(set(given)) < len(given):
        return
    renames = {old: new for old, new in zip(core.parameters, given, strict=True) if old != new}
    outer = {use.value for use in forward.tree.variables if forward.tree.is_store(use)}
    outer |= set(forward.parameters)
    inner = {use.value for use in core.tree.variables if core.tree.is_store(use)}
    inner |= set(core.parameters)
    global_in_core = {use.value for use in core.tree.variables} - inner
    global_in_forward = {use.value for use in forward.tree.variables} - outer
    has_closure = any(map(forward.tree.runs_later, forward.tree.variables))
    if outer & global_in_core or inner & global_in_forward or has_closure:
        return
    if any(map(core.has_name, renames.values())):
        return
    for old, new in renames.items():
        core.rename_variable(old, new)
    block: Any = core.node.body
    body = core.statements
    # The comments above the method come along, and its docstring as more of them.
    lines = [line for line in core.node.leading_lines if line.comment]
    if len(body) < len(block.body):
        texts = inspect.cleandoc(only(block.body[0]).value.evaluated_value).splitlines()
        comments = [*comments_in(block.body[0]), *(cst.Comment(f"# {x}".strip()) for x in texts)]
        lines += [cst.EmptyLine(comment=comment) for comment in comments]
    blank = [cst.EmptyLine(indent=False)] * (len(forward.statements) > count)
    body[0] = body[0].with_changes(leading_lines=[*blank, *lines, *body[0].leading_lines])
    replaced = forward.statements[-count:]
    forward.edit({line: [] for line in replaced} | {replaced[-1]: body})
    empty = cst.IndentedBlock([cst.parse_statement("pass")], footer=block.footer)
    core.replace(core.node.with_changes(body=empty, leading_lines=[]))
    core.remove()


def _tail_call(forward: Method) -> tuple[int, cst.Call] | None:
    """The call, and how many statements it takes to return its result."""
    statements = forward.statements
    last = only(statements[-1]) if statements else None
    if not isinstance(last, cst.Return) or len(forward.tree.returns()) > 1:
        return None
    if isinstance(last.value, cst.Call) and dotted(last.value.func) == "self.forward_rnn":
        return 1, last.value
    returned = elements(last.value) or []
    if len(returned) != 2 or len(statements) < 2:
        return None
    names = [dotted(without_flattening(forward, returned[0])), dotted(returned[1])]
    count = 2
    target, value = assignment(statements[-2])
    if value and dotted(target) == dotted(without_flattening(forward, value)) == names[0]:
        count = 3
        target, value = assignment(statements[-3]) if len(statements) > 2 else (None, None)
    is_call = isinstance(value, cst.Call) and dotted(value.func) == "self.forward_rnn"
    is_passed_on = [dotted(name) for name in elements(target) or []] == names
    if is_call and is_passed_on and all(name.isidentifier() for name in names):
        return count, value
    return None
