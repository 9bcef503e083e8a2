"""Which uses of old names get a new one, and whether anything still needs an old import."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from migrate import codes
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Models, Status
from migrate.models.analysis.policies import POLICIES, STOCK, is_ported_policy
from migrate.models.analysis.upgraded import is_about_algorithms, is_scripted_policy, upgraded_name
from migrate.source import installed
from migrate.source.file import Source
from migrate.source.index import Symbol
from migrate.source.moves import moved_to
from migrate.source.reach import Reach
from migrate.source.scopes import Binding, Reference, spans

_BARE_POLICY = re.compile(r"\.(Torch)?Policy(V2)?$")
#: Scripts use these beside their policies, and ours give the same.
_OF_SCRIPTS = {
    "MODEL_DEFAULTS",
    "get_action_dist",
    "Preprocessor",
    "get_preprocessor",
    "restore_original_dimensions",
}


@dataclass(frozen=True)
class Swap:
    """The first `length` parts of a reference become `name` from `module`."""

    length: int
    module: str
    name: str


@dataclass(frozen=True)
class Adapter:
    """How a project is brought to `rlmodule_rnn.upgrade`."""

    with_old_gym: bool
    #: The files that keep RLlib's own algorithms, since a config in them is not upgraded.
    plain: frozenset[Path]


class Swaps:
    def __init__(
        self,
        models: Models,
        sources: list[Source],
        enabled: Callable[[str], bool],
        adapter: Adapter | None = None,
    ) -> None:
        self.adapter = adapter
        self.models, self.project = models, models.project
        self.enabled = enabled
        ports = models.inside(Status.PORTED)
        ports += models.inside(Status.PORTABLE) if enabled(codes.PORT) else []
        self.ports = {model.cls for model in ports}
        self.reach = Reach(self.project, self.ports)
        self.untouched = untouched_classes(models)
        self._policies = list(filter(is_ported_policy, models.graph))
        self.by_reference: dict[Reference, Swap] = {}
        #: References that disappear with their decorator.
        self.removed: set[Reference] = set()
        for source in sources:
            self.removed.update(self._overrides(source))
            for reference in source.references:
                if reference not in self.removed and (swap := self._swap_for(source, reference)):
                    self.by_reference[reference] = swap

    def is_untouched(self, source: Source, line: int) -> bool:
        return any(spans(node, line) for node in self.untouched.get(source, ()))

    def _overrides(self, source: Source) -> Iterator[Reference]:
        """`@override(TorchModelV2)` asserts at import that the old class has the method."""
        methods = [m for cls in self.ports if cls.source is source for m in cls.methods.values()]
        decorators = {decorator for method in methods for decorator in method.decorator_list}
        for reference, argument in pairwise(source.references):
            if not reference.call or reference.parts[-1] != "override":
                continue
            name = self.project.resolve_reference(source, argument).external
            if reference.call in decorators:
                is_old = name.startswith("ray.") and old_stack.base_kind(name) is not None
            else:
                is_decorator = f"@{'.'.join(reference.parts)}(" in source.text
                is_old = is_decorator and bool(self.upgraded_name(source, name, reference.line))
            yield from (reference, argument) if is_old else ()

    def upgraded_name(self, source: Source, external: str, line: int) -> tuple[str, str] | None:
        target = self.adapter and upgraded_name(external, self.adapter.with_old_gym)
        if not (self.adapter and target):
            return None
        if is_about_algorithms(target):
            return None if source.path in self.adapter.plain else target
        if target[1] == "TorchPolicy":  # Ours is only a base of the algorithms' policies.
            inside = (cls for cls in self._policies if cls.source is source)
            return target if any(spans(cls.node, line) for cls in inside) else None
        is_of_policies = target[1] == "Policy" or target[0] == POLICIES
        return None if is_of_policies and self.is_untouched(source, line) else target

    def _swap_for(self, source: Source, reference: Reference) -> Swap | None:
        whole = self.project.resolve_reference(source, reference).external
        if not whole.startswith("ray."):
            return None
        lengths = range(len(reference.parts), 0, -1)
        heads = {n: self.project.resolve_reference(source, reference, n).external for n in lengths}
        for length, head in heads.items():
            if target := self.upgraded_name(source, head, reference.line):
                is_built = reference.call and reference.parts[length:] in ((), ("from_checkpoint",))
                return None if is_built and target[1] in STOCK else Swap(length, *target)
        if self.enabled(codes.PORT) and not self.is_untouched(source, reference.line):
            for length, head in heads.items():
                name = old_stack.replacement(head)
                if name and self._may_replace(source, reference, name):
                    return Swap(length, old_stack.RUNTIME, name)
        if self.enabled(codes.MOVED) and (target := new_home(whole)):
            trailing = moved_to(whole).count(".") - ".".join(target).count(".")
            if trailing < len(reference.parts):
                return Swap(len(reference.parts) - trailing, *target)
        if self.enabled(codes.MOVED) and is_gone(whole) and reference.node in source.annotations:
            return Swap(len(reference.parts), "typing", "Any")
        return None

    def _may_replace(self, source: Source, reference: Reference, name: str) -> bool:
        call = reference.call
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
        if any(getattr(argument, "value", None) in ("tf", "tf2") for argument in arguments):
            return False
        if name == "register_custom_model":
            given = (r for r in source.references if [r.node] == arguments[-1:])
            symbol = next((self.project.resolve_reference(source, r) for r in given), Symbol())
            if registered := self.models.graph.class_of(symbol):
                return registered in self.ports
            return source not in self.untouched and any(c.source is source for c in self.ports)
        if self.adapter and name in _OF_SCRIPTS:
            return True
        is_free = name in old_stack.LAYERS | old_stack.EXAMPLES | {"register_custom_action_dist"}
        if is_free or self.reach.covers(source, reference.line):
            return True
        # `Base = TorchModelV2`, whose users are rewritten to the new name.
        aliases = (b for group in source.scope.bindings.values() for b in group)
        alias = next((b for b in aliases if b.value is reference.node), None)
        return alias is not None and not self.still_used(source, alias)

    def still_used(self, source: Source, binding: Binding) -> bool:
        """Whether code that keeps its old meaning gets a name through `binding`."""
        same = [binding] if binding.name == "*" else binding.scope.bindings[binding.name]
        for user in (source, *self.project.users_of(source, binding)):
            for reference in user.references:
                if binding.name not in (*reference.parts, "*") or reference in self.removed:
                    continue
                if reference in self.by_reference or (
                    binding.value and self.reach.covers(user, reference.line)
                ):
                    continue
                via = self.project.resolve_reference(user, reference).via
                if any(step in same for step in via):
                    return True
        return False

    def is_relay(self, source: Source, binding: Binding) -> bool:
        """Whether a port got an old name through this import."""
        return any(
            binding in self.project.resolve_reference(user, reference).via
            for user in self.project.users_of(source, binding)
            for reference in user.references
            if reference in self.by_reference
        )


def untouched_classes(models: Models) -> dict[Source, list[ast.ClassDef]]:
    """Refused models, and policies and other classes that are built on the old stack."""
    found: dict[Source, list[ast.ClassDef]] = {}
    for cls in models.graph:
        status = models.status(cls)
        inherits_layer = any(
            old_stack.replacement(name) in old_stack.LAYERS for name in cls.externals
        )
        old = filter(old_stack.is_old_stack, cls.externals)
        needs_old = any(_BARE_POLICY.search(x) or not upgraded_name(x, False) for x in old)
        runs = inherits_layer or is_scripted_policy(cls) or is_ported_policy(cls)
        on_old_stack = needs_old and not runs
        if status is Status.REFUSED or (status is None and on_old_stack):
            found.setdefault(cls.source, []).append(cls.node)
    return found


def is_gone(external: str) -> bool:
    if external.startswith("gym."):
        external = "gymnasium" + external.removeprefix("gym")
    return installed.is_checked(external) and not installed.exists(external)


def new_home(external: str) -> tuple[str, str] | None:
    """The module and name under which today's Ray has something that is gone from its place."""
    if external.startswith("ray.") and installed.has_ray() and is_gone(external):
        return installed.split(moved_to(external))
    return None
