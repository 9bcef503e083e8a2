"""Runs the passes over each hierarchy of freshly ported classes."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import libcst as cst

from migrate.edit.editor import Editor
from migrate.edit.import_lines import with_imports
from migrate.edit.imports import ImportPlan
from migrate.models.analysis.forms import is_part
from migrate.models.analysis.models import Models, Status
from migrate.models.analysis.names import RENAMED_STATE_METHOD, STATE_METHOD
from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.analysis.outside_uses import OutsideUses
from migrate.models.direct import (
    aliases,
    caches,
    constructor,
    folding,
    inputs,
    networks,
    parents,
    preconditions,
    returns,
    rnn,
    signatures,
    state,
    time_axis,
    unused,
)
from migrate.models.direct.hierarchy import Bailout, Draft, Hierarchy
from migrate.models.direct.tree import Tree
from migrate.models.general.classes import HEADING
from migrate.source import concrete
from migrate.source.classes import Class
from migrate.source.file import Source

_FORWARD = (
    preconditions.check_hierarchy,
    preconditions.check_forward,
    state.drop_if_empty,
    rnn.apply,
    returns.check_signatures,
    parents.apply,
    networks.apply,
    returns.spell_out,
    aliases.return_state_as_written,
    folding.drop_dead_checks,
    time_axis.apply,
    folding.apply,
    caches.apply,
    state.apply,
    inputs.apply,
    returns.as_dicts,
    signatures.apply,
    unused.apply,
    aliases.apply,
)
_SETUP = (preconditions.check_hierarchy, constructor.apply, unused.apply)
_OLD_METHODS = {"forward", "forward_rnn", "value_function", STATE_METHOD, RENAMED_STATE_METHOD}


@dataclass
class Simplified:
    contents: dict[Path, bytes] = field(default_factory=dict)
    #: (file, qualified name) -> what kept the class from the direct form.
    obstacles: dict[tuple[Path, str], tuple[str, ...]] = field(default_factory=dict)


def simplify(models: Models, fresh: Sequence[Class]) -> Simplified:
    """`models` has the `fresh` classes in the general form."""
    result = Simplified()
    drafts: dict[Source, list[Draft]] = {}
    done: set[Class] = set()
    nodes = {cls.node for cls in fresh}
    with concrete.room_to_recurse():
        for cls in fresh:
            if cls in done:
                continue
            # A mixin's other heirs share no instance with it.
            relatives = cls.relatives(lambda a, b: b in a.bases or models.status(a) is not None)
            done.update(relatives)
            if all(is_part(member) for member in relatives if models.status(member)):
                continue
            try:
                hierarchy = _hierarchy(models, relatives, nodes)
                reasons = _simplify_hierarchy(hierarchy)
                for member in (m for m in hierarchy.members if m.cls.node in nodes):
                    drafts.setdefault(member.cls.source, []).append(member)
            except Bailout as error:
                reasons = (str(error), str(error))
            for member_class in relatives:
                key = (member_class.source.path, member_class.qualname)
                result.obstacles[key] = _explained(*reasons)
        for source, members in drafts.items():
            changes = {_node_of(member.cls): member.node for member in members}
            if any(old is not new for old, new in changes.items()):
                module = _tree(source).edited(changes, keep_comments=False)
                result.contents[source.path] = source.encode(module.code)
    after = models.project.with_contents(result.contents)
    for source, members in drafts.items():
        if source.path in result.contents and (new := after.source(source.path)):
            result.contents[source.path] = _with_imports(ImportPlan(after, new), source, members)
    return result


def _hierarchy(models: Models, relatives: list[Class], fresh: set[ast.ClassDef]) -> Hierarchy:
    drafts = []
    for cls in relatives:
        status = models.status(cls)
        if status is None:
            if own := cls.defined_names & _OLD_METHODS:
                raise Bailout(f"its `{min(own)}` is in the mixin {cls.name}")
            if concrete.why_not_rewritable(cls.source):
                raise Bailout(f"its mixin {cls.name} cannot be read")
        elif cls.node not in fresh:
            when = "was ported earlier" if status is Status.PORTED else "is not ported"
            raise Bailout(f"its relative {cls.name} {when}")
        if not fresh.isdisjoint(cls.enclosing()):
            raise Bailout(f"{cls.name} is defined inside another model")
        indent = concrete.parse(cls.source).default_indent
        drafts.append(Draft(cls, _node_of(cls), ImportPlan(models.project, cls.source), indent))
    return Hierarchy(drafts, OutsideUses(models, relatives))


def _classes(source: Source) -> list[ast.ClassDef]:
    return [scope.node for scope in source.scope.walk() if isinstance(scope.node, ast.ClassDef)]


def _node_of(cls: Class) -> cst.ClassDef:
    # Both list a file's classes in the order of the code.
    return _tree(cls.source).find(cst.ClassDef)[_classes(cls.source).index(cls.node)]


@lru_cache(maxsize=256)
def _tree(source: Source) -> Tree:
    has_inner_class = any(node not in source.scope.children for node in _classes(source))
    return Tree(concrete.parse(source), shallow=not has_inner_class)


def _simplify_hierarchy(hierarchy: Hierarchy) -> tuple[str | None, str | None]:
    before = [member.node for member in hierarchy.members]
    for method in hierarchy.methods("setup"):
        lines = method.node.leading_lines
        comments = [line.comment.value if line.comment else "" for line in lines]
        at = comments.index(HEADING) if HEADING in comments else None
        method.replace(method.node.with_changes(leading_lines=lines[:at]))
    forward, setup = hierarchy.attempt(_FORWARD), hierarchy.attempt(_SETUP)
    if forward and setup:
        for member, node in zip(hierarchy.members, before, strict=True):
            member.node = node
    return setup, forward


def _explained(setup: str | None, forward: str | None) -> tuple[str, ...]:
    if setup and setup == forward:
        return (f"The old methods stay because {setup}.",)
    halves = (("`__init__` stays", setup), ("`forward` stays", forward))
    return tuple(f"{half} because {reason}." for half, reason in halves if reason)


def _with_imports(plan: ImportPlan, old: Source, members: list[Draft]) -> bytes:
    """Drops the imports that only the old form needed, and adds those of the new one."""
    source, used = plan.source, _names_in(plan.source)
    plan.added = {new for member in members for new in member.imports.added if new.name in used}
    # Importing one of the user's own files may do more than bind a name.
    plan.drop_unused(
        _names_in(old) - used,
        lambda b: b.scope is source.scope and plan.project.imported_name(source, b),
    )
    first_class = _classes(source)[0].lineno
    plan.insert_before(first_class)
    ours = (node.lineno for node in source.tree.body if getattr(node, "module", None) == RUNTIME)
    plan.insert_at = next((line for line in ours if line < first_class), plan.insert_at)
    return with_imports(Editor(source), plan, join_before=first_class)


def _names_in(source: Source) -> set[str]:
    quoted = (str(node.value) for node in source.annotations if isinstance(node, ast.Constant))
    names = {node.id for node in ast.walk(source.tree) if isinstance(node, ast.Name)}
    return names.union(re.findall(r"\w+", " ".join(quoted)))
