"""What to change in the header and members of one class."""

from __future__ import annotations

from dataclasses import dataclass

from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Models, Status
from migrate.models.analysis.names import RENAMED_STATE_METHOD, STATE_METHOD
from migrate.models.analysis.old_stack import Base
from migrate.source.classes import UNKNOWN, Class
from migrate.source.scopes import dotted


@dataclass(frozen=True)
class ClassPlan:
    line: int
    renames: dict[str, str]
    #: Names through which the class can reach its own and inherited members, besides `self`.
    relatives: frozenset[str]
    #: The bases to keep, by position, in their new order.
    bases: tuple[int, ...]
    adds_rlmodule_methods: bool = False
    adds_state_method: bool = False
    restores_observations: bool = True


def plan_class(models: Models, cls: Class) -> ClassPlan:
    """The plan for a portable model, or for a mixin that only such models use."""
    names = {member.name for member in models.hierarchy(cls)}
    headers = (dotted(base) for member in cls.ancestry for base in member.node.bases)
    relatives = frozenset(names | {parts[-1] for parts in headers if parts})
    renames = models.renames(cls)
    if models.status(cls) is None:
        return ClassPlan(cls.node.lineno, renames, relatives, tuple(range(len(cls.bases))))

    parents = [base for base in cls.bases if isinstance(base, Class) and models.status(base)]
    mixins = [base for base in cls.bases if isinstance(base, Class) and base not in parents]
    from_mixin = UNKNOWN in cls.bases or any(map(_has_state, mixins))
    own_state = STATE_METHOD in cls.defined_names and not any(map(_has_state, parents))
    inherited = all(map(_restores_observations, parents))
    return ClassPlan(
        cls.node.lineno,
        renames,
        relatives,
        _new_bases(cls),
        adds_rlmodule_methods=not parents,
        adds_state_method=from_mixin or own_state,
        restores_observations=_restores_observations(cls) or not inherited,
    )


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
    if Base.PORTED in kinds or any(old_stack.last_part(n) in old_stack.NETWORKS for n in externals):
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
    subclasses = old_stack.NETWORKS | {"DQNTorchModel", "PortedRecurrentModule"}
    return name in kept and (name == "abc.ABC" or not subclasses.isdisjoint(kept))
