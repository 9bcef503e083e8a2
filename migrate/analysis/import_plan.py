"""Which uses of old names to rewrite, and which imports to drop and add for them."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from migrate import codes
from migrate.analysis import old_stack
from migrate.analysis.models import Models, Status
from migrate.analysis.reach import Reach
from migrate.moves import NUMPY_REMOVALS, moved_to
from migrate.project import installed
from migrate.project.index import Project, Symbol, import_bindings
from migrate.project.scopes import Binding, Reference, dotted, spans
from migrate.project.source import Source


@dataclass(frozen=True, order=True)
class Import:
    module: str
    name: str
    alias: str


@dataclass
class ImportPlan:
    #: (line, dotted name as written) -> what to write instead.
    replace: dict[tuple[int, str], str] = field(default_factory=dict)
    #: The lines of `@override(...)` decorators that name an old class.
    drop_decorators: set[int] = field(default_factory=set)
    #: (line of the statement, imported name, alias or None)
    drop: set[tuple[int, str, str | None]] = field(default_factory=set)
    add: set[Import] = field(default_factory=set)
    #: New imports go before the first top-level statement that starts on this line or later.
    insert_at: int = 0


@dataclass(frozen=True)
class _Swap:
    """The first `length` parts of a reference become `name` from `module`."""

    length: int
    module: str
    name: str


class ImportPlanner:
    def __init__(
        self, models: Models, sources: list[Source], enabled: Callable[[str], bool]
    ) -> None:
        self.models, self.project = models, models.project
        self.enabled = enabled
        ports = models.inside(Status.PORTED, *([Status.PORTABLE] * enabled(codes.PORT)))
        self.ports = {model.cls for model in ports}
        self.reach = Reach(self.project, self.ports)
        self.untouched = untouched_classes(models)
        self.swaps: dict[Reference, _Swap] = {}
        #: References that disappear with their decorator.
        self.removed: set[Reference] = set()
        self.sources = sources
        for source in sources:
            self.removed.update(self._overrides(source))
            for reference in self.project.references(source):
                if reference not in self.removed and (swap := self._swap_for(source, reference)):
                    self.swaps[reference] = swap

    def _is_untouched(self, source: Source, line: int) -> bool:
        return any(spans(node, line) for node in self.untouched.get(source, ()))

    def _overrides(self, source: Source) -> Iterator[Reference]:
        """`@override(TorchModelV2)` asserts at import that the old class has the method."""
        methods = [m for cls in self.ports if cls.source is source for m in cls.methods.values()]
        decorators = {decorator for method in methods for decorator in method.decorator_list}
        references = self.project.references(source)
        for reference, argument in pairwise(references):
            if reference.call in decorators and reference.parts[-1] == "override":
                if old_stack.base_kind(self._external(source, argument)):
                    yield from (reference, argument)

    def _external(self, source: Source, reference: Reference, length: int | None = None) -> str:
        parts = reference.parts[:length]
        return self.project.resolve(source, reference.scope, parts, reference.line).external

    def _swap_for(self, source: Source, reference: Reference) -> _Swap | None:
        whole = self._external(source, reference)
        if not whole.startswith("ray."):
            return None
        if self.enabled(codes.PORT) and not self._is_untouched(source, reference.line):
            for length in range(len(reference.parts), 0, -1):
                name = old_stack.replacement(self._external(source, reference, length))
                if name and self._may_replace(source, reference, name):
                    return _Swap(length, old_stack.RUNTIME, name)
        if self.enabled(codes.MOVED) and (target := new_home(whole)):
            trailing = moved_to(whole).count(".") - ".".join(target).count(".")
            if trailing < len(reference.parts):
                return _Swap(len(reference.parts) - trailing, *target)
        return None

    def _may_replace(self, source: Source, reference: Reference, name: str) -> bool:
        call = reference.call
        arguments = [*call.args, *(keyword.value for keyword in call.keywords)] if call else []
        if any(getattr(argument, "value", None) in ("tf", "tf2") for argument in arguments):
            return False
        if name == "register_custom_model":
            parts = dotted(arguments[-1]) if arguments else None
            symbol = (
                self.project.resolve(source, reference.scope, parts, reference.line)
                if parts
                else Symbol()
            )
            registered = self.models.graph.class_of(symbol)
            if registered is not None:
                return registered in self.ports
            return source not in self.untouched and any(c.source is source for c in self.ports)
        if name in old_stack.LAYERS or self.reach.covers(source, reference.line):
            return True
        # `Base = TorchModelV2`, whose users are rewritten to the new name.
        aliases = (b for group in source.scope.bindings.values() for b in group)
        alias = next((b for b in aliases if b.value is reference.node), None)
        return alias is not None and not self._still_used(source, alias)

    def _users_elsewhere(self, source: Source, binding: Binding) -> Iterator[Source]:
        if binding.scope is source.scope:
            for other in self.project.sources(neighbours=True):
                if other is not source and binding.name in other.text:
                    yield other

    def _still_used(self, source: Source, binding: Binding) -> bool:
        """Whether code that keeps its old meaning gets a name through `binding`."""
        same = [binding] if binding.name == "*" else binding.scope.bindings[binding.name]
        for user in (source, *self._users_elsewhere(source, binding)):
            for reference in self.project.references(user):
                if binding.name not in (*reference.parts, "*") or reference in self.removed:
                    continue
                if reference in self.swaps or (
                    binding.value and self.reach.covers(user, reference.line)
                ):
                    continue
                via = self.project.resolve_reference(user, reference).via
                if any(step in same for step in via):
                    return True
        return False

    def _is_exported(self, source: Source, binding: Binding) -> bool:
        quoted = (f'"{binding.name}"', f"'{binding.name}'")  # In `__all__` or an annotation.
        is_quoted = binding.name != "*" and any(text in source.text for text in quoted)
        if source.path.name == "__init__.py" or is_quoted:
            return binding.scope is source.scope
        return any(
            binding in self.project.resolve_binding(user, other).via
            for user in self._users_elsewhere(source, binding)
            for other in import_bindings(user)
        )

    def plan(self, source: Source) -> ImportPlan:
        plan = ImportPlan()
        references = self.project.references(source)
        swapped = [ref for ref in references if ref in self.swaps]
        plan.drop_decorators = {ref.line for ref in references if ref.call and ref in self.removed}
        touched = {ref.parts[0] for ref in references if ref in self.swaps or ref in self.removed}

        freed: dict[str, tuple[str, str] | None] = {}
        for binding in import_bindings(source):
            external = imported_name(self.project, source, binding)
            if self._is_obsolete(source, binding, external, touched):
                target = self._new_target(external)
                exported = self._is_exported(source, binding)
                if exported and not target:
                    continue
                assert binding.alias is not None
                plan.drop.add((binding.line, binding.alias.name, binding.alias.asname))
                freed[binding.name] = target
                if exported and target:
                    plan.add.add(Import(*target, binding.name))

        bound = {
            binding.name
            for scope in source.scope.walk()
            for group in scope.bindings.values()
            for binding in group
            if not (
                binding.alias
                and (binding.line, binding.alias.name, binding.alias.asname) in plan.drop
            )
        }
        for reference in swapped:
            swap = self.swaps[reference]
            target, written = (swap.module, swap.name), ".".join(reference.parts[: swap.length])
            if freed.get(written) == target and not swap.name.startswith("Ported"):
                local = written  # Such as `TorchFC`: only the import changes.
            else:
                local = swap.name
                while local in bound or freed.get(local, target) != target:
                    local = f"Ported{local}" if local[0].isupper() else f"ported_{local}"
                plan.replace[reference.line, written] = local
            plan.add.add(Import(*target, local))
        plan.insert_at = _insertion_line(source, min((r.line for r in swapped), default=None))
        if self.enabled(codes.NUMPY):
            plan.replace |= self._numpy_replacements(source, plan)
        return plan

    def _is_obsolete(
        self, source: Source, binding: Binding, external: str, touched: set[str]
    ) -> bool:
        if not external.startswith(("ray.", "gym.")):
            return False
        if binding.name == "*":
            return old_stack.is_old_stack(external) and not self._still_used(source, binding)
        gone = self.enabled(codes.MOVED) and is_gone(external)
        in_model_file = any(cls.source is source for cls in self.ports)
        old = self.enabled(codes.PORT) and old_stack.is_old_stack(external)
        if not (
            gone
            or binding.name in touched
            or (old and (in_model_file or self._is_relay(source, binding)))
        ):
            return False
        # `import ray.rllib.agents` binds `ray`, which a plain `import ray` may provide too.
        siblings = binding.scope.bindings[binding.name]
        if gone and any(b.alias and b.alias.name == "ray" for b in siblings):
            return True
        return not self._still_used(source, binding)

    def _is_relay(self, source: Source, binding: Binding) -> bool:
        """Whether a port got an old name through this import."""
        return any(
            binding in self.project.resolve_reference(user, reference).via
            for user in self._users_elsewhere(source, binding)
            for reference in self.project.references(user)
            if reference in self.swaps
        )

    def _new_target(self, external: str) -> tuple[str, str] | None:
        name = old_stack.replacement(external) if self.enabled(codes.PORT) else None
        return (old_stack.RUNTIME, name) if name else new_home(external)

    def _numpy_replacements(self, source: Source, plan: ImportPlan) -> dict[tuple[int, str], str]:
        found = {}
        for reference in self.project.references(source):
            module, *attributes = reference.parts
            if attributes and attributes[0] in NUMPY_REMOVALS:
                if self._external(source, reference, 1) == "numpy":
                    new = NUMPY_REMOVALS[attributes[0]]
                    found[reference.line, f"{module}.{attributes[0]}"] = (
                        module + new if new.startswith(".") else new
                    )
        for binding in import_bindings(source):
            alias, new = (
                binding.alias,
                NUMPY_REMOVALS.get(binding.alias.name, "") if binding.alias else "",
            )
            if (
                alias
                and new.startswith(".")
                and getattr(binding.statement, "module", "") == "numpy"
            ):
                plan.drop.add((binding.line, alias.name, alias.asname))
                plan.add.add(Import("numpy", new[1:], binding.name))
        return found


def untouched_classes(models: Models) -> dict[Source, list[ast.ClassDef]]:
    """Refused models, and policies and other classes that are built on the old stack."""
    found: dict[Source, list[ast.ClassDef]] = {}
    for cls in models.graph:
        status = models.status(cls)
        inherits_layer = any(
            old_stack.replacement(name) in old_stack.LAYERS for name in cls.externals
        )
        on_old_stack = any(map(old_stack.is_old_stack, cls.externals)) and not inherits_layer
        if status is Status.REFUSED or (status is None and on_old_stack):
            found.setdefault(cls.source, []).append(cls.node)
    return found


def imported_name(project: Project, source: Source, binding: Binding) -> str:
    """The external name that an import loads: for `import a.b`, that is `a.b` and not `a`."""
    external = project.resolve_binding(source, binding).external
    if external and binding.alias and isinstance(binding.statement, ast.Import):
        return binding.alias.name
    return external


def is_gone(external: str) -> bool:
    if external.startswith("gym."):
        external = "gymnasium" + external.removeprefix("gym")
    return installed.is_checked(external) and not installed.exists(external)


def new_home(external: str) -> tuple[str, str] | None:
    """The module and name under which today's Ray has something that is gone from its place."""
    if external.startswith("ray.") and is_gone(external):
        return installed.split(moved_to(external))
    return None


def _insertion_line(source: Source, first_use: int | None) -> int:
    """After the last import of Ray that precedes the first use, or else the last import at all."""
    body = [node for node in source.tree.body if first_use is None or not _reaches(node, first_use)]
    imports = [node for node in body if isinstance(node, (ast.Import, ast.ImportFrom))]
    of_ray = [
        n for n in imports if (getattr(n, "module", None) or n.names[0].name).startswith("ray")
    ]
    docstring = body[:1] if ast.get_docstring(source.tree) is not None else []
    return max(((n.end_lineno or 0) + 1 for n in of_ray or imports or docstring), default=0)


def _reaches(node: ast.stmt, line: int) -> bool:
    return (node.end_lineno or node.lineno) >= line
