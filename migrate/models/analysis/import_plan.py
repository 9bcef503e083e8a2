"""For one file: the names to rewrite, and the imports to drop and add for them."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field

from migrate import codes
from migrate.models.analysis import old_stack
from migrate.models.analysis.annotations import in_annotations
from migrate.models.analysis.swaps import Swaps, is_gone, new_home
from migrate.source.file import Source
from migrate.source.index import Project, import_bindings
from migrate.source.moves import NUMPY_REMOVALS
from migrate.source.scopes import Binding

#: A module, and a name in it.
Target = tuple[str, str]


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

    @property
    def is_empty(self) -> bool:
        return not (self.replace or self.drop_decorators or self.drop or self.add)


def plan_imports(swaps: Swaps, source: Source) -> ImportPlan:
    plan = ImportPlan()
    references = swaps.project.references(source)
    plan.drop_decorators = {ref.line for ref in references if ref.call and ref in swaps.removed}
    _name_replacements(swaps, source, plan, freed=_drop_obsolete(swaps, source, plan))
    if swaps.enabled(codes.NUMPY):
        _mend_numpy(swaps, source, plan)
    added = {new.alias for new in plan.add}
    uses = (ref for ref in references if ref in swaps.by_reference or ref.parts[0] in added)
    first_use = min((ref.line for ref in uses), default=None)
    plan.insert_at = insertion_line(source, first_use)
    return plan


def _entry(binding: Binding) -> tuple[int, str, str | None] | None:
    alias = binding.alias
    return (binding.line, alias.name, alias.asname) if alias else None


def _drop_obsolete(swaps: Swaps, source: Source, plan: ImportPlan) -> dict[str, Target | None]:
    """Returns the names that this frees, each with what now stands for its old meaning."""
    references = swaps.project.references(source)
    touched = {r.parts[0] for r in references if r in swaps.by_reference or r in swaps.removed}
    freed = {}
    for binding in import_bindings(source):
        external = imported_name(swaps.project, source, binding)
        if not _is_obsolete(swaps, source, binding, external, binding.name in touched):
            continue
        ours = old_stack.replacement(external) if swaps.enabled(codes.PORT) else None
        target = (old_stack.RUNTIME, ours) if ours else new_home(external)
        target = swaps.upgraded_name(source, external, binding.line) or target
        if target is None and is_gone(external) and _is_in_quoted_annotation(source, binding):
            target = "typing", "Any"
        if swaps.project.is_exported(source, binding):
            if target is None:
                continue
            plan.add.add(Import(*target, binding.name))
        plan.drop.update(filter(None, [_entry(binding)]))
        freed[binding.name] = target
    return freed


def _is_in_quoted_annotation(source: Source, binding: Binding) -> bool:
    return any(getattr(node, "value", None) == binding.name for node in in_annotations(source))


def _is_obsolete(
    swaps: Swaps, source: Source, binding: Binding, external: str, touched: bool
) -> bool:
    if not external.startswith(("ray.", "gym.")):
        return False
    old = swaps.enabled(codes.PORT) and old_stack.is_old_stack(external)
    if binding.name == "*":
        return old and not swaps.still_used(source, binding)
    gone = swaps.enabled(codes.MOVED) and is_gone(external)
    # `import ray.rllib.agents` binds `ray`, which a plain `import ray` may provide too.
    if gone and any(
        b.alias and b.alias.name == "ray" for b in binding.scope.bindings[binding.name]
    ):
        return True
    has_port = any(cls.source is source for cls in swaps.ports)
    ties_a_port = old and (has_port or swaps.is_relay(source, binding))
    is_upgraded = swaps.upgraded_name(source, external, binding.line) is not None
    return (gone or touched or ties_a_port or is_upgraded) and not swaps.still_used(source, binding)


def _name_replacements(
    swaps: Swaps, source: Source, plan: ImportPlan, freed: dict[str, Target | None]
) -> None:
    bound = {
        binding.name
        for scope in source.scope.walk()
        for group in scope.bindings.values()
        for binding in group
        if _entry(binding) not in plan.drop
    }
    for reference in swaps.project.references(source):
        if (swap := swaps.by_reference.get(reference)) is None:
            continue
        target, written = (swap.module, swap.name), ".".join(reference.parts[: swap.length])
        if freed.get(written) == target and not swap.name.startswith(("Ported", "upgrade_")):
            local = written  # Such as `TorchFC`: only the import changes.
        else:
            local = swap.name
            while (local in bound and not _is_imported(swaps, source, local, target)) or freed.get(
                local, target
            ) != target:
                local = f"Ported{local}" if local[0].isupper() else f"ported_{local}"
            plan.replace[reference.line, written] = local
        if local not in bound or local == written:
            plan.add.add(Import(*target, local))


def _is_imported(swaps: Swaps, source: Source, local: str, target: Target) -> bool:
    """At the top of the file, and under a name that means nothing else in it."""
    bindings = [b for scope in source.scope.walk() for b in scope.bindings.get(local, ())]
    first_use = min(r.line for r in swaps.project.references(source) if r in swaps.by_reference)
    return all(
        binding.scope is source.scope
        and not binding.conditional
        and binding.line < first_use
        and imported_name(swaps.project, source, binding) == ".".join(target)
        for binding in bindings
    )


def _mend_numpy(swaps: Swaps, source: Source, plan: ImportPlan) -> None:
    for reference in swaps.project.references(source):
        module, name = (*reference.parts, "")[:2]
        if name in NUMPY_REMOVALS and not swaps.is_untouched(source, reference.line):
            if (
                swaps.project.resolve(source, reference.scope, (module,), reference.line).external
                == "numpy"
            ):
                new = NUMPY_REMOVALS[name]
                plan.replace[reference.line, f"{module}.{name}"] = (
                    module + new if new[0] == "." else new
                )
    for binding in import_bindings(source):
        entry = _entry(binding)
        if entry and getattr(binding.statement, "module", "") == "numpy":
            if new := NUMPY_REMOVALS.get(entry[1], ""):
                plan.drop.add(entry)
                module = "numpy" if new[0] == "." else "builtins"
                if new != binding.name or swaps.project.is_exported(source, binding):
                    plan.add.add(Import(module, new.lstrip("."), binding.name))


def imported_name(project: Project, source: Source, binding: Binding) -> str:
    """The external name that an import loads: for `import a.b`, that is `a.b` and not `a`."""
    external = project.resolve_binding(source, binding).external
    if external and binding.alias and isinstance(binding.statement, ast.Import):
        return binding.alias.name
    return external


def insertion_line(source: Source, first_use: int | None, beside_ray: bool = True) -> int:
    """After the last import that precedes the first use, and one of Ray's if there is any."""
    body = [node for node in source.tree.body if first_use is None or not _reaches(node, first_use)]
    imports = [node for node in body if isinstance(node, (ast.Import, ast.ImportFrom))]
    of_ray = [
        n for n in imports if (getattr(n, "module", None) or n.names[0].name).startswith("ray")
    ]
    of_ray = of_ray if beside_ray else []
    docstring = body[:1] if ast.get_docstring(source.tree) is not None else []
    return max(((n.end_lineno or 0) + 1 for n in of_ray or imports or docstring), default=0)


def _reaches(node: ast.stmt, line: int) -> bool:
    return (node.end_lineno or node.lineno) >= line
