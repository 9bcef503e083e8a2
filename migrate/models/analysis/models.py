"""Decides for each class whether it is a legacy model, and whether it can be ported."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis import old_stack
from migrate.models.analysis.forms import ignored_method
from migrate.models.analysis.left_behind import is_left_behind
from migrate.models.analysis.lookups import is_set_from_outside, lookups_of
from migrate.models.analysis.names import (
    CONSTRUCTOR_ARGUMENTS,
    RENAME_PREFIX,
    RENAMED_STATE_METHOD,
    RLMODULE_NAMES,
    STATE_METHOD,
)
from migrate.models.analysis.old_stack import Base
from migrate.source.classes import UNKNOWN, Class, ClassGraph, attributes_of_self, parameters
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.scopes import dotted, last_name, last_part, spans

_BASE_REFUSALS = {
    Base.TENSORFLOW: codes.TENSORFLOW,
    Base.ALGORITHM: codes.ALGORITHM_BASE,
}

_KNOWN_BASES = ("abc.", "object", "ray.", "torch.", "typing.")


class Status(Enum):
    PORTABLE = "portable"
    PORTED = "ported"
    REFUSED = "refused"


@dataclass(frozen=True)
class Model:
    cls: Class
    status: Status
    refusal: Finding | None = None


def base_kinds(cls: Class) -> dict[Base, str]:
    kinds = ((old_stack.base_kind(name), name) for name in reversed(cls.externals))
    return {kind: name for kind, name in kinds if kind}


def is_dqn_model(cls: Class) -> bool:
    """Whether it inherits DQN's heads."""
    names = map(last_part, cls.externals)
    return not {"DQNTorchModel", "TorchParametricActionsModel"}.isdisjoint(names)


class Models:
    """The model classes of a project. `can_rewrite` gives the finding for a file that cannot be."""

    def __init__(
        self,
        project: Project,
        can_rewrite: Callable[[Source], Finding | None] = lambda source: None,
    ) -> None:
        self.project = project
        self.graph = ClassGraph(project)
        self._can_rewrite = can_rewrite
        self.by_class: dict[Class, Model] = {}
        for cls in self.graph:
            if kinds := base_kinds(cls):
                self.by_class[cls] = self._judge(cls, kinds)
            elif _looks_like_a_model(cls):
                message = f"{cls.name} looks like a legacy model, but its base class was not found"
                self.by_class[cls] = _refused(cls, codes.BASE_UNKNOWN, message)
        # Each refusal can make a mixin shared, and so lead to another.
        while late := next(self._dependent_refusals(), None):
            self.by_class[late.cls] = late

    def inside(self, *statuses: Status) -> list[Model]:
        """The models in the files being migrated."""
        return [
            model
            for model in self.by_class.values()
            if model.cls.source.path in self.project.files
            and (not statuses or model.status in statuses)
        ]

    def model_at(self, source: Source, line: int) -> Class | None:
        return next((c for c in self.by_class if c.source is source and spans(c.node, line)), None)

    def status(self, cls: Class | str) -> Status | None:
        model = self.by_class.get(cls) if isinstance(cls, Class) else None
        return model.status if model else None

    def _judge(self, cls: Class, kinds: dict[Base, str]) -> Model:
        for kind, code in _BASE_REFUSALS.items():
            if kind in kinds:
                message = f"{cls.name} inherits from {last_part(kinds[kind])}"
                if kind is Base.ALGORITHM and re.search("SAC|DDPG|TD3", kinds[kind]):
                    message += "; train `rlmodule_rnn.recurrent_sac_spec` in its place"
                if Base.PORTED in kinds:
                    message += ", and from a ported class, so it runs on neither stack"
                return _refused(cls, code, message)
        if kinds.keys() == {Base.NEUTRAL} and not any(map(old_stack.is_nn_module, cls.externals)):
            message = f"{cls.name} inherits from ModelV2 and is not a torch model"
            return _refused(cls, codes.TENSORFLOW, message)
        is_inside = cls.source.path in self.project.files
        if kinds.keys() == {Base.PORTED} and not is_left_behind(cls):
            # A subclass that was refused is still refused once its parent is ported.
            own = (
                next(self._own_refusals(cls), None) if is_inside and len(cls.ancestry) > 1 else None
            )
            return Model(cls, Status.REFUSED if own else Status.PORTED, own)
        if not is_inside:
            return _refused(cls, codes.BASE_OUTSIDE, f"{cls.name} is outside the migrated path")
        refusal = self._can_rewrite(cls.source) or next(self._own_refusals(cls), None)
        return Model(cls, Status.REFUSED if refusal else Status.PORTABLE, refusal)

    def _own_refusals(self, cls: Class) -> Iterator[Finding]:
        if early := _read_before_set(cls):
            message = f"{cls.name} reads self.{early.attr} before the base constructor has set it"
            yield cls.finding(codes.BROKEN_CONSTRUCTOR, message, early)
        if _wraps_nothing(self.project, cls):
            yield cls.finding(
                codes.BUILT_IN_MEMORY, f"nothing gives {cls.name} a `_wrapped_forward`"
            )
        if found := ignored_method(cls):
            message = f"{cls.name}.{found[0]} is for the old stack, but {found[1].name} is not"
            yield cls.finding(codes.PARENT_IS_DIRECT, message)
        if any(k.arg == "metaclass" and last_name(k.value) != "ABCMeta" for k in cls.node.keywords):
            yield cls.finding(codes.MIXIN_CONFLICT, f"{cls.name} has a metaclass of its own")
        for use in (r for r in cls.source.references if r.call and spans(cls.node, r.line)):
            name = self.project.resolve_reference(cls.source, use).external
            if code := _BASE_REFUSALS.get(old_stack.base_kind(name) or Base.NEUTRAL):
                yield cls.finding(code, f"{cls.name} builds a {last_part(name)}", use.node)

    def _dependent_refusals(self) -> Iterator[Model]:
        for model in self.inside(Status.PORTABLE):
            cls = model.cls
            for child in cls.children:
                refusal = self.by_class[child].refusal
                if refusal and refusal.code == codes.MIXIN_CONFLICT:
                    message = f"porting {cls.name} would break its subclass {child.name}"
                    yield _refused(cls, codes.MIXIN_CONFLICT, message)
            for parent in cls.ancestry[1:]:
                if self.status(parent) is Status.REFUSED:
                    outside = parent.source.path not in self.project.files
                    code = codes.BASE_OUTSIDE if outside else codes.PARENT_NOT_PORTED
                    where = f"is in {parent.source.path}" if outside else "is not ported"
                    yield _refused(cls, code, f"{cls.name}'s ancestor {parent.name} {where}")
                elif self.status(parent) is None and not self.is_private_mixin(parent):
                    used = {node.attr for node in parent.own_attributes()}
                    clashes = self.renames(cls).keys() & (
                        used | parent.defined_names - {STATE_METHOD}
                    )
                    if clashes := clashes | _clashing_names(parent):
                        message = f"{cls.name}'s shared mixin {parent.name} uses {min(clashes)!r}"
                        yield _refused(cls, codes.MIXIN_CONFLICT, message)

    def is_private_mixin(self, cls: Class) -> bool:
        """Whether only ports inherit from this plain class, so that it can change with them."""
        if self.status(cls) is not None or cls.source.path not in self.project.files:
            return False
        heirs = [heir for heir in cls.descendants() if self.status(heir) or not heir.children]
        statuses = {self.status(heir) for heir in heirs}
        return statuses == {Status.PORTABLE} and self._can_rewrite(cls.source) is None

    def hierarchy(self, cls: Class) -> list[Class]:
        """The classes that share instances with `cls`, and so must agree on names."""
        ports = Status.PORTABLE, Status.PORTED
        return cls.relatives(lambda _, x: self.status(x) in ports or self.is_private_mixin(x))

    def renames(self, cls: Class) -> dict[str, str]:
        """The new names of the members whose old ones mean something else on an RLModule."""
        hierarchy = self.hierarchy(cls)
        taken = frozenset().union(*(member.defined_names for member in hierarchy))
        renames = {STATE_METHOD: RENAMED_STATE_METHOD}
        for member in hierarchy:
            if self.status(member) is Status.PORTED:
                names = (name.removeprefix(RENAME_PREFIX) for name in member.defined_names)
                earlier = (n for n in names if RENAME_PREFIX + n in member.defined_names)
                renames |= {n: RENAME_PREFIX + n for n in earlier if n in RLMODULE_NAMES}
                continue
            for name in _clashing_names(member) | self._names_asked_for(member, hierarchy):
                new = RENAME_PREFIX + name
                while new in taken:
                    new = RENAME_PREFIX + new
                renames[name] = new
        return renames

    def _names_asked_for(self, cls: Class, hierarchy: list[Class]) -> set[str]:
        """Those that it may lack, unless code that would not follow a rename may supply them."""
        names = {lookup.name for lookup in lookups_of(cls) if lookup.is_renamable}
        for entry in (entry for member in hierarchy for entry in member.lineage) if names else ():
            if isinstance(entry, str):
                if not entry.startswith(_KNOWN_BASES):
                    return set()
            elif entry not in hierarchy:
                names -= entry.defined_names | {node.attr for node in entry.own_attributes()}
        return {name for name in names if not is_set_from_outside(self.project, name)}


def _refused(cls: Class, code: str, message: str) -> Model:
    return Model(cls, Status.REFUSED, cls.finding(code, message))


def _wraps_nothing(project: Project, cls: Class) -> bool:
    if old_stack.WRAPPERS.isdisjoint(map(last_part, cls.externals)):
        return False
    own = cls.find_method("forward")
    runs_inherited = not own or re.search(r"(super\(\)|Wrapper)\.forward\(", ast.unparse(own[1]))
    return bool(runs_inherited) and not any(project.mentioning("_wrapped_forward"))


def _clashing_names(cls: Class) -> set[str]:
    names = set(cls.defined_names & RLMODULE_NAMES)
    # Both stacks have these two. Storing the constructor's argument again does no harm.
    for name in cls.defined_names & {"action_space", "model_config"}:
        harmless = set()
        if constructor := cls.methods.get("__init__"):
            argument = tuple(parameters(constructor)[1:][CONSTRUCTOR_ARGUMENTS.index(name) :][:1])
            for node in ast.walk(constructor):
                if isinstance(node, ast.Assign) and dotted(node.value) == argument:
                    harmless.update(node.targets)
        stores = (a for a in cls.own_attributes() if isinstance(a.ctx, ast.Store))
        if name in cls.methods or any(a.attr == name and a not in harmless for a in stores):
            names.add(name)
    return names


def _looks_like_a_model(cls: Class) -> bool:
    if all(name.startswith(_KNOWN_BASES) and name != UNKNOWN for name in cls.externals):
        return False
    if any(base_kinds(heir) for heir in cls.descendants()):
        return False  # A mixin.
    signatures = {name: parameters(method)[1:] for name, method in cls.methods.items()}
    return (
        signatures.get("forward", [])[::2] == ["input_dict", "seq_lens"]
        or signatures.get("forward_rnn", [])[-1:] == ["seq_lens"]
        or tuple(signatures.get("__init__", [])[1:5]) == CONSTRUCTOR_ARGUMENTS[1:]
    )


def _read_before_set(cls: Class) -> ast.Attribute | None:
    constructor = cls.methods.get("__init__")
    if constructor is None or len(cls.ancestry) > 1:
        return None
    calls = [
        node
        for node in ast.walk(constructor)
        if isinstance(node, ast.Call)
        and getattr(node.func, "attr", "") == "__init__"
        and len(node.args) + len(node.keywords) > 1
    ]
    if not calls:
        return None
    end = min((call.end_lineno or 0, call.end_col_offset or 0) for call in calls)
    before = [a for a in attributes_of_self(constructor) if (a.lineno, a.col_offset) < end]
    if any(node.attr in cls.methods for node in before):
        return None  # The helper may set it.
    stored = {node.attr for node in before if isinstance(node.ctx, ast.Store)}
    unset = set(CONSTRUCTOR_ARGUMENTS) - stored - cls.scope.bindings.keys()
    return next((node for node in before if node.attr in unset), None)
