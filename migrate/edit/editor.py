"""Edits Python code at the places of its `ast` nodes."""

from __future__ import annotations

import ast
import re
import tokenize
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise

from migrate.edit.f_strings import placed_right
from migrate.edit.text import Kept, Piece, Span, TextEditor
from migrate.source.file import Source
from migrate.source.scopes import first_line


class Editor(TextEditor):
    def __init__(self, source: Source) -> None:
        super().__init__(source.text)
        self.source = source
        self._removed_statements: set[ast.AST] = set()

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {c: node for node in ast.walk(self.source.tree) for c in ast.iter_child_nodes(node)}

    @cached_property
    def _placed_right(self) -> dict[ast.AST, ast.AST]:
        return placed_right(self.source)

    @cached_property
    def tokens(self) -> list[tokenize.TokenInfo]:
        ended = (line.rstrip("\r\n") + "\n" for line in self.lines)
        return list(tokenize.generate_tokens(ended.__next__))

    def offset(self, line: int, column: int) -> int:
        """For a column in bytes, as `ast` counts."""
        text = self.lines[line - 1]
        width = column if text.isascii() else len(text.encode()[:column].decode(errors="ignore"))
        return self.start_of(line) + width

    def span(self, node: ast.AST) -> Span:
        place = vars(self._placed_right.get(node, node))
        start = self.offset(place["lineno"], place["col_offset"])
        return start, self.offset(place["end_lineno"], place["end_col_offset"])

    def code(self, node: ast.AST) -> str:
        return self.text[slice(*self.span(node))]

    def kept(self, node: ast.AST) -> Kept:
        return Kept(self.span(node))

    def block_of(self, statement: ast.AST) -> list[ast.stmt]:
        parent = self.parents[statement]
        blocks = (getattr(parent, name, []) for name in ("body", "orelse", "finalbody"))
        return next(block for block in blocks if statement in block)

    def last_line(self, statement: ast.stmt) -> int:
        """For one with a block, that may be of a comment that is indented like the block."""
        last, inner = statement.end_lineno or 0, getattr(statement, "body", None)
        if inner and inner[0].lineno > statement.lineno:
            indent = self.indent_at(self.span(inner[0])[0])
            for number, line in enumerate(self.lines[last:], start=last + 1):
                if line.strip()[:1] not in ("", "#"):
                    break
                last = number if line.startswith(indent) else last
        return last

    def comments_in(self, span: Span) -> list[str]:
        tokens = self.tokens if "#" in self.text[slice(*span)] else ()
        comments = (token for token in tokens if token.type == tokenize.COMMENT)
        return [
            c.string for c in comments if self.start_of(c.start[0]) + c.start[1] in range(*span)
        ]

    def put_above(self, statement: ast.stmt, lines: Sequence[str]) -> None:
        start = self.start_of(first_line(statement))
        indent = self.indent_at(self.end_of(first_line(statement)) - 1)
        for line in lines:
            self.insert(start, f"{indent}{line}\n")

    def set(self, node: ast.AST, *pieces: Piece) -> None:
        self.replace(self.span(node), *pieces)

    def wrap(self, node: ast.AST, before: str, after: str) -> None:
        self.set(node, before, self.kept(node), after)

    def quoted(self, text: str, like: ast.AST) -> str:
        quote = "'" if self.code(like).endswith("'") else '"'
        return f"{quote}{text}{quote}"

    def rename(self, node: ast.AST, name: str) -> None:
        """A string, a keyword or an attribute."""
        start, end = self.span(node)
        if isinstance(node, ast.keyword):
            self.replace((start, start + len(node.arg or "")), name)
        elif isinstance(node, ast.Attribute):
            self.replace((end - len(node.attr), end), name)
        else:
            self.replace((start, end), self.quoted(name, node))

    def item_span(self, holder: ast.AST, first: ast.AST, last: ast.AST) -> Span:
        """An argument or a dict's item, with the brackets that `ast` leaves out of its value."""
        start, end = self.span(first)[0], self.span(last)[1]
        inside = self.text[end : self.span(holder)[1] - 1]
        closing = re.match(r"(?:(?:\s|#.*\n)*\))*", inside)
        return start, end + (closing.end() if closing else 0)

    def comma_after(self, holder: ast.AST, end: int) -> int | None:
        """Where the comma ends that follows an item."""
        comma = re.match(r"(?:\s|#.*\n)*,", self.text[end : self.span(holder)[1]])
        return end + comma.end() if comma else None

    def relist(
        self, statement: ast.stmt, old: list[Span], items: list[Piece], gaps: Sequence[Piece] = ()
    ) -> None:
        """Replaces a list, by default with its own first gaps. Comments that go are put above."""
        gaps = gaps or gaps_between(old)[: len(items) - 1]
        pieces = [*(piece for pair in zip(items, gaps, strict=False) for piece in pair), items[-1]]
        lost = sorted(
            span
            for span in (*old, *(x.span for x in gaps_between(old)))
            if Kept(span) not in pieces
        )
        self.put_above(statement, [comment for span in lost for comment in self.comments_in(span)])
        self.replace((old[0][0], old[-1][1]), *pieces)

    def remove_item(self, holder: ast.AST, first: ast.AST, last: ast.AST) -> None:
        """With its comma. A comment after it stays."""
        start, end = self.item_span(holder, first, last)
        after = self.comma_after(holder, end)
        self.remove(start, after or end, eats_comma=not after)

    def remove_statement(self, statement: ast.AST) -> None:
        if statement in self._removed_statements:
            return
        self._removed_statements.add(statement)
        start, end = self.span(statement)
        shares_line = not self.starts_line(start) or self.text[end:].lstrip(" \t").startswith(";")
        if shares_line or self._removed_statements.issuperset(self.block_of(statement)):
            self.replace((start, end), "pass")
            return
        self.remove(start, end)
        # Where it stood between blank lines, those before it go too.
        line = self.line_start(start)
        after = re.compile(r"[ \t]*\r?\n([ \t]*\r?\n|\Z)").match(self.text, end)
        if after and (blank := re.search(r"(?<=\n)([ \t]*\r?\n)+\Z", self.text[:line])):
            self.replace(blank.span())


def gaps_between(spans: Sequence[Span]) -> list[Kept]:
    """They hold the commas, and so the layout."""
    return [Kept((first[1], second[0])) for first, second in pairwise(spans)]
