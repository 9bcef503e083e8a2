"""Which files a port imports, and which of their code it can run."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from migrate.source.classes import Class
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.scopes import Reference, spans


def imported_sources(
    project: Project, start: Iterable[Source], anywhere: bool = False
) -> list[Source]:
    """`start`, and the files that run when those are imported: only PATH's, unless `anywhere`."""
    found = dict.fromkeys(start)
    queue = list(found)
    for source in queue:
        for path in sorted(project.imported_files(source)):
            imported = project.source(path) if anywhere or path in project.files else None
            if imported and imported not in found:
                found[imported] = None
                queue.append(imported)
    return queue


def references_in(project: Project, source: Source, node: ast.AST) -> Iterator[Reference]:
    return (ref for ref in source.references if spans(node, ref.line))


class Reach:
    """The classes, and the definitions that they name, directly or through each other."""

    def __init__(self, project: Project, classes: Iterable[Class]) -> None:
        self.statements: dict[Source, list[ast.AST]] = {}
        queue: list[tuple[Source, ast.AST]] = [(cls.source, cls.node) for cls in classes]
        seen = {node for _, node in queue}
        for source, node in queue:
            self.statements.setdefault(source, []).append(node)
            for reference in references_in(project, source, node):
                symbol = project.resolve_reference(source, reference)
                binding = symbol.binding
                if symbol.source and binding and binding.scope.parent is None:
                    if binding.statement not in seen and isinstance(binding.statement, ast.stmt):
                        seen.add(binding.statement)
                        queue.append((symbol.source, binding.statement))

    def covers(self, source: Source, line: int) -> bool:
        return any(spans(node, line) for node in self.statements.get(source, ()))
