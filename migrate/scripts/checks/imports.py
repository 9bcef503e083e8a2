"""The last scan: imports that fail, and any use of the old stack that is left."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from importlib.util import find_spec

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Status
from migrate.models.analysis.swaps import is_gone, untouched_classes
from migrate.source import installed
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.reach import imported_sources
from migrate.source.scopes import Binding, spans

_USES_RAY = re.compile(r"(?:from|import) ray\b")
#: Beyond what a model could be built on.
_ALSO_OLD = re.compile(
    r"ray\.rllib\.((Torch|TF)?Policy|RolloutWorker|execution\.(train_ops|metric_ops)"
    r"|utils\.exploration|(env\.)?(\w+\.)?(Base|External|ExternalMultiAgent|Vector)Env)\b"
)
#: In an old package, but of the new stack or with a finding of their own.
_NOT_OLD = re.compile(
    r"distributions\b|register_custom_action_dist$|DEFAULT_POLICY_ID$|SampleBatch\b"
)


def check(analysis: Analysis) -> Iterator[Finding]:
    models, project = analysis.models, analysis.models.project
    ports = [model.cls for model in models.inside(Status.PORTED)]
    imported = set(imported_sources(project, (cls.source for cls in ports)))
    untouched = untouched_classes(models)
    for source in project.sources():
        if source in imported or ("ray" in source.text and _USES_RAY.search(source.text)):
            yield from _scan(project, source, source in imported, untouched.get(source, []))

    for cls in {cls.source: cls for cls in reversed(ports)}.values():
        for other in imported_sources(project, [cls.source], anywhere=True):
            if other.path not in project.files and (broken := _failing_import(project, other)):
                message = (
                    f"{cls.name} needs {other.path}, which is not migrated and imports {broken}"
                )
                yield cls.finding(codes.NEEDS_OUTSIDE, message)
                break


def _scan(
    project: Project, source: Source, is_needed: bool, untouched: list[ast.ClassDef]
) -> Iterator[Finding]:
    """`is_needed` by a port, which fails with it."""
    gone, heads = set(), set()
    for binding in source.imports:
        if not (is_needed or binding.module.partition(".")[0] == "ray"):
            continue
        name = project.imported_name(source, binding)
        if is_gone(name) and (is_needed or name.startswith("ray.")):
            gone.add(binding)
            in_refused = not is_needed and untouched and old_stack.base_kind(name)
            if not (_is_guarded(source, binding) or in_refused):
                message = f"{name} does not exist any more"
                yield Finding(source.path, binding.line, codes.IMPORT_GONE, message)
        elif name.partition(".")[0] == "ray" and _may_lead_to_old(source, binding.name, name):
            heads.add(binding.name)

    reported = set()
    for reference in source.references if is_needed or heads else ():
        if not (is_needed or reference.parts[0] in heads):
            continue
        symbol = project.resolve_reference(source, reference)
        name = symbol.external
        if not name or name in reported or not gone.isdisjoint(symbol.via):
            continue
        # Those classes have findings of their own.
        if any(spans(node, reference.line) for node in untouched):
            continue
        if is_gone(name):
            code, message = codes.IMPORT_GONE, f"{name} does not exist any more"
        elif installed.has_ray() and _is_old(name) and reference.node not in source.annotations:
            code = codes.OLD_STACK_REMAINS
            message = f"{'.'.join(reference.parts)} is part of the old stack"
        else:
            continue
        yield Finding(source.path, reference.line, code, message)
        reported.add(name)


def _is_old(name: str) -> bool:
    return bool(old_stack.is_old_stack(name) or _ALSO_OLD.match(name)) and not _NOT_OLD.search(name)


def _may_lead_to_old(source: Source, local: str, name: str) -> bool:
    """By the text alone, which spares most files a walk through all of their names."""
    if not local.islower():
        return _is_old(name)
    if name != "ray" and not name.startswith(("ray.rllib", "ray.tune")):
        return False
    head = "ray" if local == "ray" else name
    uses = {
        head + use[1]
        for use in re.finditer(rf"{re.escape(local)}((?:\.\w+)+)", source.text)
        if not re.search(r"(from |[\w.])\Z", source.text[max(use.start() - 5, 0) : use.start()])
    }
    return _is_old(name) or any(_is_old(use) or is_gone(use) for use in uses)


def _failing_import(project: Project, source: Source) -> str | None:
    for binding in source.imports:
        if binding.scope is source.scope and not binding.conditional:
            name = project.imported_name(source, binding)
            if is_gone(name) or (name.partition(".")[0] == "gym" and not find_spec("gym")):
                return name
    return None


def _is_guarded(source: Source, binding: Binding) -> bool:
    """For a type checker only, in a `try`, or in a fallback for a sibling import that failed."""
    return binding.conditional and any(
        (isinstance(node, ast.Try) or (isinstance(node, ast.If) and _is_for_types(node)))
        and spans(node, binding.line)
        for node in ast.walk(source.tree)
    )


def _is_for_types(node: ast.If) -> bool:
    return ast.unparse(node.test).endswith("TYPE_CHECKING") and not node.orelse
