"""Replaces the old names in one file, and plans the imports to drop and add for them."""

from __future__ import annotations

import ast

from migrate import codes
from migrate.edit.editor import Editor
from migrate.edit.imports import Import, ImportPlan
from migrate.models.analysis import old_stack
from migrate.models.analysis.swaps import Swaps, is_gone, new_home
from migrate.source.file import Source
from migrate.source.moves import NUMPY_REMOVALS
from migrate.source.scopes import Binding, Function

#: A module, and a name in it.
Target = tuple[str, str]


def replace_names(editor: Editor, swaps: Swaps) -> ImportPlan:
    source = editor.source
    plan = ImportPlan(swaps.project, source)
    for reference in source.references:
        if reference.call and reference in swaps.removed:
            _drop_decorator(editor, reference.call)
    _replace_references(editor, swaps, plan, freed=_drop_obsolete(swaps, source, plan))
    if swaps.enabled(codes.NUMPY):
        _mend_numpy(editor, swaps, plan)
    added = {new.alias for new in plan.added}
    uses = (r.line for r in source.references if r in swaps.by_reference or r.parts[0] in added)
    plan.insert_before(min(uses, default=None))
    return plan


def _drop_decorator(editor: Editor, node: ast.Call) -> None:
    function = editor.parents[node]
    if isinstance(function, Function) and node in function.decorator_list:
        earlier = function.decorator_list[: function.decorator_list.index(node)]
        first = (earlier[-1].end_lineno or 0) + 1 if earlier else node.lineno
        span = editor.start_of(first), editor.start_of((node.end_lineno or 0) + 1)
        editor.put_above(function, editor.comments_in(span))
        editor.replace(span)


def _drop_obsolete(swaps: Swaps, source: Source, plan: ImportPlan) -> dict[str, Target | None]:
    """Returns the names that this frees, each with what now stands for its old meaning."""
    references = source.references
    touched = {r.parts[0] for r in references if r in swaps.by_reference or r in swaps.removed}
    freed = {}
    for binding in source.imports:
        external = swaps.project.imported_name(source, binding)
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
            plan.added.add(Import(*target, binding.name))
        plan.dropped.add(binding)
        freed[binding.name] = target
    return freed


def _is_in_quoted_annotation(source: Source, binding: Binding) -> bool:
    return any(getattr(node, "value", None) == binding.name for node in source.annotations)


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


def _ported(name: str) -> str:
    return f"Ported{name}" if name[0].isupper() else f"ported_{name}"


def _replace_references(
    editor: Editor, swaps: Swaps, plan: ImportPlan, freed: dict[str, Target | None]
) -> None:
    for reference in plan.source.references:
        if (swap := swaps.by_reference.get(reference)) is None:
            continue
        target, written = (swap.module, swap.name), ".".join(reference.parts[: swap.length])
        if freed.get(written) == target and not swap.name.startswith(("Ported", "upgrade_")):
            plan.added.add(Import(*target, written))  # Such as `TorchFC`: only the import changes.
        else:
            taken = [name for name, meaning in freed.items() if meaning != target]
            local = plan.name_for(*target, reference.line, (".".join(target),), _ported, taken)
            editor.set(reference.head(swap.length), local)


def _mend_numpy(editor: Editor, swaps: Swaps, plan: ImportPlan) -> None:
    project, source = plan.project, plan.source
    for reference in source.references:
        module, name = (*reference.parts, "")[:2]
        if (new := NUMPY_REMOVALS.get(name)) and not swaps.is_untouched(source, reference.line):
            if project.resolve_reference(source, reference, 1).external == "numpy":
                editor.set(reference.head(2), module + new if new[0] == "." else new)
    for binding in source.imports:
        if binding.module == "numpy" and (new := NUMPY_REMOVALS.get(binding.imported)):
            plan.dropped.add(binding)
            module = "numpy" if new[0] == "." else "builtins"
            if new != binding.name or project.is_exported(source, binding):
                plan.added.add(Import(module, new.lstrip("."), binding.name))
