"""Gives a class the bases and the methods of an RLModule, which call the legacy ones."""

from __future__ import annotations

import ast
import textwrap

from migrate.edit.editor import Editor
from migrate.edit.text import Kept, Span
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Models, Status
from migrate.models.analysis.names import RENAMED_STATE_METHOD, STATE_METHOD
from migrate.models.analysis.old_stack import Base
from migrate.models.analysis.outside_uses import OutsideUses
from migrate.models.general.member_names import rename_members
from migrate.source.classes import UNKNOWN, Class
from migrate.source.concrete import parse
from migrate.source.scopes import last_part

HEADING = "# RLlib calls the methods below, which run the ones above."
_SETUP = "def setup(self):\n\tself.run_init()"
_STATE = "def get_initial_state(self):\n\treturn self.state_as_dict(self.initial_state_list())"
_FORWARD = "def _forward(self, batch, **kwargs):\n\treturn self.run_forward(batch)"
_VALUES = (
    "def compute_values(self, batch, embeddings=None):\n"
    "\treturn self.run_value_function(batch, embeddings)"
)
_FLAT_OBS = 'restores_observations = False  # nn.Module was the first base, so "obs" is flat.'


def lower_class(editor: Editor, models: Models, cls: Class) -> None:
    """For a portable model, or for a mixin that only such models use."""
    rename_members(editor, models, cls)
    if models.status(cls) is None:
        return
    if (order := _new_bases(cls)) != tuple(range(len(cls.bases))):
        old = [_with_brackets(editor, base) for base in cls.node.bases]
        editor.relist(cls.node, old, [Kept(old[i]) for i in order])
    parents = [base for base in cls.bases if isinstance(base, Class) and models.status(base)]
    mixins = [base for base in cls.bases if isinstance(base, Class) and base not in parents]
    from_mixin = UNKNOWN in cls.bases or any(map(_has_state, mixins))
    own_state = STATE_METHOD in cls.defined_names and not any(map(_has_state, parents))
    wanted = {
        HEADING: not parents,
        _SETUP: not parents,
        _STATE: from_mixin or own_state,
        _FORWARD: not parents,
        _VALUES: not parents,
        _FLAT_OBS: not _restores_observations(cls) and all(map(_restores_observations, parents)),
    }
    if not any(models.status(parent) is Status.PORTED for parent in cls.ancestry):
        if OutsideUses(models, models.hierarchy(cls)).are_only_parts:
            wanted = {_FLAT_OBS: wanted[_FLAT_OBS]}
    if members := [code for code, is_needed in wanted.items() if is_needed]:
        _append(editor, cls.node, members)


def _with_brackets(editor: Editor, base: ast.expr) -> Span:
    start, end = editor.span(base)
    while editor.text[start - 1] + editor.text[end] == "()":
        start, end = start - 1, end + 1
    return start, end


def _append(editor: Editor, node: ast.ClassDef, members: list[str]) -> None:
    unit, body = parse(editor.source).default_indent, editor.span(node.body[0])[0]
    indent = editor.indent_at(body)
    if not editor.starts_line(body):
        indent = editor.indent_at(editor.span(node)[0]) + unit  # As in `class A(B): pass`.
        editor.replace((len(editor.text[:body].rstrip(" \t")), body), f"\n{indent}")
    code = "".join(f"\n\n{member}" for member in members).replace("\t", unit)
    editor.insert(editor.end_of(editor.last_line(node)), textwrap.indent(code, indent))


def classes_to_rewrite(models: Models) -> list[Class]:
    portable = [model.cls for model in models.inside(Status.PORTABLE)]
    mixins = {c: None for cls in portable for c in cls.ancestry if models.is_private_mixin(c)}
    return [*portable, *mixins]


def _has_state(cls: Class) -> bool:
    return any(c.defined_names & {STATE_METHOD, RENAMED_STATE_METHOD} for c in cls.ancestry)


def _restores_observations(cls: Class) -> bool:
    """With `nn.Module` first, its `__call__` hid the one that rebuilds nested observations."""
    externals = cls.externals
    kinds = [old_stack.base_kind(name) for name in externals]
    if Base.PORTED in kinds or any(last_part(n) in old_stack.WITH_LAYERS for n in externals):
        return True
    first_model = next(i for i, kind in enumerate(kinds) if kind)
    return not any(map(old_stack.is_nn_module, externals[:first_model]))


def _new_bases(cls: Class) -> tuple[int, ...]:
    """PortedModule is an `nn.Module` and an `ABC` already, so neither may come before it."""
    kept: dict[object, int] = {}
    for i, base in enumerate(cls.bases):
        if isinstance(base, Class) or base == UNKNOWN:
            kept[i] = i
        elif not old_stack.is_nn_module(base):
            kept.setdefault(old_stack.replacement(base) or base, i)
    last = [kept.pop(name) for name in ("PortedModule", "abc.ABC") if _must_go_last(name, kept)]
    return (*kept.values(), *last)


def _must_go_last(name: str, kept: dict[object, int]) -> bool:
    subclasses = old_stack.WITH_LAYERS | {"DQNTorchModel", "PortedRecurrentModule"}
    return name in kept and (name == "abc.ABC" or not subclasses.isdisjoint(kept))
