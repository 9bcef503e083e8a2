"""`forward_rnn` and the `forward` around it become one method."""

from __future__ import annotations

import re
from functools import partial
from typing import Any

import libcst as cst

from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.direct.folding import UNFOLDED
from migrate.models.direct.hierarchy import Bailout, Hierarchy, Method
from migrate.models.direct.inlining import inline
from migrate.models.direct.parents import entry_of, forward_calls, spell_out_copies
from migrate.models.direct.preconditions import calls_its_parent, hands_on_self
from migrate.models.direct.tree import (
    Tree,
    assignment,
    code,
    dotted,
    elements,
    operand,
    positional,
)
from migrate.source.classes import Class

_RECURRENT = f"{RUNTIME}.PortedRecurrentModule"
_TIME_MAJOR = re.compile(r"""(self\.)?model_config(\.get\(|\[)["']_time_major["'](, False)?[])]""")


def apply(hierarchy: Hierarchy) -> None:
    _drop_time_major(hierarchy)
    for forward in hierarchy.methods("forward"):
        if not any("forward" in cls.methods for cls in forward.owner.cls.ancestry[1:]):
            spell_out_copies(forward, partial(calls_its_parent, forward))
            while _write_out_inherited_forward(hierarchy, forward):
                pass
    forwards, cores = hierarchy.methods("forward"), hierarchy.methods("forward_rnn")
    called = [m for m, tree in hierarchy.trees() if "forward_rnn" in tree.members]
    is_private = not (
        hierarchy.outside.use_of("forward_rnn")
        or hands_on_self(hierarchy, hierarchy.reached_from("forward", "forward_rnn"))
    )
    if not forwards and is_private and not called:
        for core in cores:
            _take_the_place_of_forward(hierarchy, core)
    elif len(forwards) == len(cores) == 1 and called == forwards and is_private:
        if forwards[0].owner is cores[0].owner:
            inline(forwards[0], cores[0])
    for core in hierarchy.methods("forward_rnn"):
        _keep_as_a_helper(hierarchy, core)
    for member in hierarchy.members:
        bases = Tree(member.node, shallow=True)
        recurrent = [b.value for b in member.node.bases if member.external(b.value) == _RECURRENT]
        if recurrent and sum(map(_is_model, member.cls.bases)) > 1:
            raise Bailout(f"{member.name} inherits `forward` from two sides")
        if recurrent:
            plain = member.use(RUNTIME, "PortedModule")
            member.node = bases.edited(dict.fromkeys(recurrent, plain))
            for method in hierarchy.methods():
                if method.owner is member:
                    old = [use for base in recurrent for use in method.tree.uses(dotted(base))]
                    method.edit(dict.fromkeys(old, plain))


def _sets_time_major(hierarchy: Hierarchy) -> str | None:
    sources = hierarchy.members[0].imports.project.mentioning("_time_major")
    return next((s.path.name for s in sources if re.search(r"_time_major\W+True", s.text)), None)


def _drop_time_major(hierarchy: Hierarchy) -> None:
    """Many models copied it from RLlib's `forward`, and their layers take no notice of it."""
    edits = []
    for method, tree in hierarchy.trees():
        changes: dict[Any, Any] = {}
        for node in tree.attributes("time_major"):
            line, parent = tree.line_of(node), tree.parents[node]
            target, value = assignment(line)
            if target is node and _TIME_MAJOR.fullmatch(code(value)):
                changes[line] = []
            elif isinstance(parent, cst.Arg) and dotted(parent.keyword) == "time_major":
                changes[node] = "False"
        if changes:
            if re.search(r"time_major(?!=False)", code(tree.edited(changes))):
                return
            edits.append((method, changes))
        elif "time_major" in tree.members:
            return
    if edits and not _sets_time_major(hierarchy):
        for method, changes in edits:
            method.edit(changes)


def _check_batch_first(hierarchy: Hierarchy, method: Method) -> None:
    for other, tree in hierarchy.trees():
        words: list[Any] = [*tree.find(cst.Attribute), *tree.find(cst.SimpleString)]
        if any("time_major" in code(getattr(word, "attr", word)) for word in words):
            raise Bailout(f"{other} may put time first, which the inherited `forward` sees to")
    if name := _sets_time_major(hierarchy):
        raise Bailout(f"{name} sets `_time_major`, which `forward` sees to")
    if _RECURRENT not in method.owner.cls.externals:
        raise Bailout(f"nothing calls {method}, or its base has none")


def _write_out_inherited_forward(hierarchy: Hierarchy, forward: Method) -> bool:
    """One call of RLlib's `forward` becomes the three things that it did."""
    for call, (inputs, state, seq_lens) in forward_calls(forward):
        _check_batch_first(hierarchy, forward)
        line = forward.tree.line_of(call)
        target, value = assignment(line)
        names = [dotted(name) for name in elements(target) or ()]
        if isinstance(forward.tree.parents[call], cst.Return):
            names = [forward.free_name("logits"), forward.free_name("state_out")]
        elif value is not call or len(names) != 2 or not all(names):
            raise Bailout(f"{forward} does not unpack what the inherited `forward` returns")
        rows = entry_of(forward, inputs, "obs_flat")
        lines_before = forward.tree.find(cst.SimpleStatementLine)
        made = [code(x) for y, x in map(assignment, lines_before) if y and code(y) == rows]
        if not all(text.endswith(".float()") for text in made or [rows]):
            rows = f"{operand(cst.parse_expression(rows))}.float()"
        unfold, name = forward.owner.use(RUNTIME, "add_time_dimension"), forward.free_name("inputs")
        lines = [
            f"{name} = {unfold}({rows}, seq_lens={code(seq_lens)})",
            f"{', '.join(names)} = self.forward_rnn({name}, {code(state)}, {code(seq_lens)})",
            f"{names[0]} = {names[0]}.reshape(-1, self.num_outputs)",
            *[f"return {', '.join(names)}"] * (value is not call),
        ]
        forward.edit({line: list(map(cst.parse_statement, lines))})
        return True
    return False


def _keep_as_a_helper(hierarchy: Hierarchy, core: Method) -> None:
    owner = core.owner
    kept = [
        x
        for x in core.node.decorators
        if not dotted(getattr(x.decorator, "func", 0)).endswith("override")
    ]
    core.replace(core.node.with_changes(decorators=kept))
    if any(m.owner.cls in owner.cls.ancestry for m in hierarchy.methods("forward")):
        return
    if _RECURRENT not in owner.cls.externals:
        return
    _check_batch_first(hierarchy, core)
    lines = (
        "def forward(self, input_dict, state, seq_lens):",
        f'inputs = {UNFOLDED}["obs_flat"].float()',
        "return self.forward_rnn(inputs, state, seq_lens)",
    )
    forward = cst.parse_statement("\n    ".join(lines))
    forward = forward.with_changes(leading_lines=[cst.EmptyLine(indent=False)])
    body = [new for old in owner.node.body.body for new in [forward] * (old is core.node) + [old]]
    owner.node = owner.node.with_changes(body=owner.node.body.with_changes(body=body))


def _is_model(base: Class | str) -> bool:
    return any(name.startswith(RUNTIME) for name in getattr(base, "externals", [base]))


def _take_the_place_of_forward(hierarchy: Hierarchy, core: Method) -> None:
    """What the inherited `forward` did becomes the first line."""
    _check_batch_first(hierarchy, core)
    if not core.parameters:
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
