"""Imports that still tie a port to the old stack or fail, and envs left on gym's interface."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from importlib.util import find_spec

from migrate import codes
from migrate.analysis import old_stack
from migrate.analysis.import_plan import imported_name
from migrate.analysis.models import Models, Status
from migrate.analysis.reach import Reach, imported_sources
from migrate.analysis.swaps import is_gone, untouched_classes
from migrate.codes import Finding
from migrate.project.classes import parameters
from migrate.project.index import Project, import_bindings
from migrate.project.scopes import Binding, spans
from migrate.project.source import Source


def check(models: Models) -> Iterator[Finding]:
    project = models.project
    ports = [model.cls for model in models.inside(Status.PORTED)]
    sources = imported_sources(project, (cls.source for cls in ports))
    reach, untouched = Reach(project, ports), untouched_classes(models)
    for source in sources:
        gone = set()
        for binding in import_bindings(source):
            name = imported_name(project, source, binding)
            if is_gone(name):
                gone.add(binding)
                if not _is_guarded(source, binding):
                    message = f"{name} does not exist any more"
                    yield Finding(source.path, binding.line, codes.IMPORT_GONE, message)

        has_port = any(cls.source is source for cls in ports)
        # Those classes have findings of their own, and policies count as a whole.
        explained = [n for n in untouched.get(source, ()) if not n.name.endswith("Policy")]
        reported = set()
        for reference in project.references(source):
            symbol = project.resolve_reference(source, reference)
            name = symbol.external
            if not name or name in reported or not gone.isdisjoint(symbol.via):
                continue
            if not (has_port or reach.covers(source, reference.line)):
                continue
            if any(spans(node, reference.line) for node in explained):
                continue
            if is_gone(name):
                message = f"{name} does not exist any more"
                yield Finding(source.path, reference.line, codes.IMPORT_GONE, message)
                reported.add(name)
            elif old_stack.is_old_stack(name) and not name.endswith("register_custom_action_dist"):
                message = f"{'.'.join(reference.parts)} is part of the old stack"
                yield Finding(source.path, reference.line, codes.OLD_STACK_REMAINS, message)
                reported.add(name)

    for cls in {cls.source: cls for cls in reversed(ports)}.values():
        for other in imported_sources(project, [cls.source], anywhere=True):
            if other.path not in project.files and (broken := _failing_import(project, other)):
                message = (
                    f"{cls.name} needs {other.path}, which is not migrated and imports {broken}"
                )
                yield Finding(cls.source.path, cls.node.lineno, codes.NEEDS_OUTSIDE, message)
                break

    for cls in models.graph:
        is_env = any(
            name.startswith("gymnasium.") and name.endswith("Env") for name in cls.externals
        )
        reset = cls.methods.get("reset")
        if is_env and reset and cls.source in sources and not reset.args.kwarg:
            if "seed" not in (*parameters(reset), *(arg.arg for arg in reset.args.kwonlyargs)):
                message = f"{cls.name}.reset takes no seed"
                yield Finding(cls.source.path, reset.lineno, codes.OLD_STYLE_ENV, message)


def _failing_import(project: Project, source: Source) -> str | None:
    for binding in import_bindings(source):
        if binding.scope is source.scope and not binding.conditional:
            name = imported_name(project, source, binding)
            if is_gone(name) or (name.partition(".")[0] == "gym" and not find_spec("gym")):
                return name
    return None


def _is_guarded(source: Source, binding: Binding) -> bool:
    """In a `try`, or in a fallback that runs only if a sibling import failed."""
    return binding.conditional and any(
        isinstance(node, ast.Try) and spans(node, binding.line) for node in ast.walk(source.tree)
    )
