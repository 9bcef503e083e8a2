"""Which files a port imports, and which of their code it can run."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from migrate.source.classes import Class
from migrate.source.collect import grouped, reachable
from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.scopes import spans


def imported_sources(
    project: Project, start: Iterable[Source], anywhere: bool = False
) -> list[Source]:
    """`start`, and the files that run when those are imported: only PATH's, unless `anywhere`."""

    def step(source: Source) -> Iterable[Source]:
        paths = sorted(p for p in project.imported_files(source) if anywhere or p in project.files)
        return filter(None, map(project.source, paths))

    return reachable(start, step)


class Reach:
    """The classes, and the definitions that they name, directly or through each other."""

    def __init__(self, project: Project, classes: Iterable[Class]) -> None:
        def named(place: tuple[Source, ast.AST]) -> Iterator[tuple[Source, ast.AST]]:
            for _, symbol in project.symbols_in(*place):
                if symbol.source and symbol.binding and symbol.binding.scope.parent is None:
                    if isinstance(symbol.binding.statement, ast.stmt):
                        yield symbol.source, symbol.binding.statement

        starts: list[tuple[Source, ast.AST]] = [(cls.source, cls.node) for cls in classes]
        self.statements = grouped(reachable(starts, named))

    def covers(self, source: Source, line: int) -> bool:
        return any(spans(node, line) for node in self.statements.get(source, ()))
