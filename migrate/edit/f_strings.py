"""Before Python 3.12, `ast` misplaces the code in an f-string of several lines."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

from migrate.source.collect import grouped
from migrate.source.file import Source

_MAY_HAVE_ONE = re.compile(r"""(?i)\b(f|rf|fr)(\"\"\"|'''|["'].*\\\r?\n)""")


def placed_right(source: Source) -> dict[ast.AST, ast.AST]:
    """For each node in such a string, an equal one with the right place."""
    placed: dict[ast.AST, ast.AST] = {}
    if sys.version_info >= (3, 12) or not _MAY_HAVE_ONE.search(source.text):
        return placed
    for string in ast.walk(source.tree):
        if isinstance(string, ast.JoinedStr) and string not in placed:
            code = ast.get_source_segment(source.text, string) or ""
            placed |= {node: node for node in ast.walk(string)}
            if "\n" in code:
                parsed = _fields(_placed(code, string.lineno, string.col_offset))
                by_code = grouped((ast.dump(field), field) for field in parsed)
                for field in ast.walk(string):
                    if isinstance(field, ast.FormattedValue):
                        right = by_code[ast.dump(field.value)].pop(0)
                        placed |= zip(ast.walk(field.value), ast.walk(right), strict=True)
    return placed


def _placed(code: str, line: int, column: int) -> str:
    """In brackets, and a line below its place."""
    return "(" + "\n" * line + " " * column + code + ")"


def _fields(code: str) -> Iterator[ast.expr]:
    module, lines = cst.parse_module(code), code.split("\n")
    places = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    for node in places:
        if isinstance(node, cst.FormattedStringExpression):
            start = places[node.expression].start
            column = len(lines[start.line - 1][: start.column].encode())
            field = module.code_for_node(node.expression.with_changes(lpar=[], rpar=[]))
            tree = ast.parse(_placed(field, start.line - 1, column), mode="eval")
            yield ast.increment_lineno(tree.body, -1)
