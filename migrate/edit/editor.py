"""Edits a file's text at the places of its `ast` nodes, leaving every other character alone."""

from __future__ import annotations

import ast
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any

from migrate.source.file import Source

LINE_LENGTH = 88

Span = tuple[int, int]


@dataclass(frozen=True)
class Kept:
    """A part of the old text, with the edits inside it."""

    span: Span


@dataclass(frozen=True)
class Bracketed:
    """A call or a dict: on one line if it fits, and else one item a line."""

    opening: str
    items: Sequence[Sequence[Piece]]
    closing: str


Piece = str | Kept | Bracketed


@dataclass(frozen=True, eq=False)
class _Edit:
    start: int
    end: int
    pieces: Sequence[Piece]
    #: It keeps its whole span, so it goes around other edits of that span.
    wraps: bool


class Editor:
    def __init__(self, source: Source) -> None:
        self.source, self.text = source, source.text
        self._lines = io.StringIO(self.text, newline="").readlines()
        self._starts = [0, *accumulate(map(len, self._lines))]
        self._edits: dict[tuple[int, int, bool], _Edit] = {}
        self._removed_statements: set[ast.AST] = set()
        self.newline = "\r\n" if "\r\n" in self.text else "\n"

    @cached_property
    def indent_unit(self) -> str:
        first = re.search(r"^(?:def|class|if|for|with) .*:\s*\n([ \t]+)\S", self.text, re.MULTILINE)
        return first[1] if first else "    "

    @cached_property
    def parents(self) -> dict[ast.AST, ast.AST]:
        return {c: node for node in ast.walk(self.source.tree) for c in ast.iter_child_nodes(node)}

    def offset(self, line: int, column: int) -> int:
        text = self._lines[line - 1]
        width = column if text.isascii() else len(text.encode()[:column].decode(errors="ignore"))
        return self._starts[line - 1] + width

    def span(self, node: Any) -> Span:
        start = self.offset(node.lineno, node.col_offset)
        return start, self.offset(node.end_lineno, node.end_col_offset)

    def code(self, node: ast.AST) -> str:
        return self.text[slice(*self.span(node))]

    def kept(self, node: ast.AST) -> Kept:
        return Kept(self.span(node))

    def is_placed_right(self, node: ast.expr) -> bool:
        """Before Python 3.12, a node inside an f-string may have a wrong position."""
        try:
            return ast.unparse(ast.parse(f"({self.code(node)})")) == ast.unparse(node)
        except (SyntaxError, IndexError):
            return False

    def line_start(self, offset: int) -> int:
        return self.text.rfind("\n", 0, offset) + 1

    def indent_at(self, offset: int) -> str:
        line = self.text[self.line_start(offset) : offset + 1]
        return line[: len(line) - len(line.lstrip(" \t"))]

    def starts_line(self, offset: int) -> bool:
        return not self.text[self.line_start(offset) : offset].strip()

    def replace(self, span: Span, *pieces: Piece) -> None:
        wraps = Kept(span) in pieces
        self._edits.setdefault((*span, wraps), _Edit(*span, pieces, wraps))

    def wrap(self, node: ast.AST, before: str, after: str) -> None:
        self.replace(self.span(node), before, self.kept(node), after)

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

    def remove_item(self, holder: ast.AST, first: ast.AST, last: ast.AST) -> None:
        """With its comma. A comment after it stays."""
        start, end = self.item_span(holder, first, last)
        rest = self.text[end : self.span(holder)[1]]
        comma = re.match(r"(?:\s|#.*\n)*,", rest)
        after = end + (comma.end() if comma else 0)
        self._remove(start, after, eats_comma=not comma)

    def _remove(self, start: int, end: int, eats_comma: bool = False) -> None:
        tail = re.compile(r"[ \t]*(\r?\n|\Z|#)?").match(self.text, end)
        assert tail is not None
        line = self.line_start(start)
        if tail[1] == "#":
            end = tail.start(1) if self.starts_line(start) else end
            start = start if self.starts_line(start) else len(self.text[:start].rstrip(" \t"))
        elif tail[1] is not None and self.starts_line(start):
            start, end = line, tail.end()
        elif tail[1] is not None:
            start = line + len(self.text[line:start].rstrip())
        elif eats_comma and (before := re.search(r",\s*\Z", self.text[:start])):
            has_comment = "#" in self.text[self.line_start(before.start()) : before.start()]
            start = start if has_comment else before.start()
        else:
            end = tail.end()
        self.replace((start, end))

    def remove_statement(self, statement: ast.AST) -> None:
        parent = self.parents[statement]
        blocks = (getattr(parent, name, ()) for name in ("body", "orelse", "finalbody"))
        block = next(block for block in blocks if statement in block)
        if statement in self._removed_statements:
            return
        self._removed_statements.add(statement)
        start, end = self.span(statement)
        shares_line = not self.starts_line(start) or self.text[end:].lstrip(" \t").startswith(";")
        if shares_line or self._removed_statements.issuperset(block):
            self.replace((start, end), "pass")
            return
        self._remove(start, end)
        # Where it stood between blank lines, those before it go too.
        line = self.line_start(start)
        after = re.compile(r"[ \t]*\r?\n([ \t]*\r?\n|\Z)").match(self.text, end)
        if after and (blank := re.search(r"(?<=\n)([ \t]*\r?\n)+\Z", self.text[:line])):
            self.replace(blank.span())

    def render(self) -> str:
        edits = sorted(self._edits.values(), key=lambda e: (e.start, -e.end, not e.wraps))
        return self._render((0, len(self.text)), edits)

    def _render(self, span: Span, edits: list[_Edit]) -> str:
        position, parts = span[0], []
        for index, edit in enumerate(edits):
            if edit.start < span[0] or edit.end > span[1]:
                continue
            if edit.start < position:
                if not edit.pieces and edit.end > position:
                    position = edit.end  # Neighbouring removals share a comma or a line end.
                continue
            column = edit.start - self.line_start(edit.start)
            others = edits[:index] + edits[index + 1 :]
            text = self._join(edit.pieces, self.indent_at(edit.start), column, others, edit.wraps)
            parts += [self.text[position : edit.start], text]
            position = edit.end
        return "".join([*parts, self.text[position : span[1]]])

    def _join(
        self, pieces: Sequence[Piece], indent: str, column: int, edits: list[_Edit], stays: bool
    ) -> str:
        text = ""
        for piece in pieces:
            if "\n" in text:
                last = text.rpartition("\n")[2]
                indent, column = last[: len(last) - len(last.lstrip())], len(last) - len(text)
            if isinstance(piece, str):
                text += piece.replace("\n", self.newline)
            elif isinstance(piece, Bracketed):
                text += self._layout(piece, indent, column + len(text), edits)
            else:
                start, end = piece.span
                # What is moved elsewhere has been removed from here.
                inner = [e for e in edits if e.pieces or e.start > start or e.end < end]
                kept = self._render(piece.span, inner)
                text += kept if stays else _reindented(kept, self.indent_at(start), indent)
        return text

    def _layout(self, group: Bracketed, indent: str, column: int, edits: list[_Edit]) -> str:
        flat = ", ".join(self._join(item, indent, -10_000, edits, False) for item in group.items)
        flat = f"{group.opening}{flat}{group.closing}"
        if "\n" not in flat and column + len(flat) < LINE_LENGTH:
            return flat
        inner = indent + self.indent_unit
        lines = [f"{inner}{self._join(x, inner, len(inner), edits, False)}," for x in group.items]
        return self.newline.join([group.opening, *lines, indent + group.closing])


def _reindented(text: str, old: str, new: str) -> str:
    if old == new or '"""' in text or "'''" in text or re.search(r"\\\r?\n", text):
        return text
    return re.sub(rf"\n{old}(?=[ \t]*\S)", "\n" + new, text)
