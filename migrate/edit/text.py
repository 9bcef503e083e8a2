"""Replaces spans of a file's text, and leaves every other character alone."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

from migrate.edit.layout import fits, one_per_line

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

    def order(self) -> tuple[int, bool, int, bool]:
        """At one place: insertions, and then the others from the outside in."""
        return self.start, self.end > self.start, -self.end, not self.wraps


class TextEditor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self._edits: dict[tuple[int, int, bool], _Edit] = {}

    @property
    def has_edits(self) -> bool:
        return bool(self._edits)

    @cached_property
    def lines(self) -> list[str]:
        return io.StringIO(self.text, newline="").readlines()

    @cached_property
    def _starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.lines))]

    @cached_property
    def indent_unit(self) -> str:
        first = re.search(r"^(?:def|class|if|for|with) .*:\s*\n([ \t]+)\S", self.text, re.MULTILINE)
        return first[1] if first else "    "

    def start_of(self, line: int) -> int:
        return self._starts[line - 1]

    def end_of(self, line: int) -> int:
        """Before its line break."""
        return self.start_of(line) + len(self.lines[line - 1].rstrip("\r\n"))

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

    def insert(self, offset: int, text: str) -> None:
        """After whatever has been inserted there already."""
        earlier = self._edits.pop((offset, offset, False), None)
        self.replace((offset, offset), *(earlier.pieces if earlier else ()), text)

    def remove(self, start: int, end: int, eats_comma: bool = False) -> None:
        """With its line, if that has nothing else. A comment after it stays."""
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

    def render(self) -> str:
        edits = sorted(self._edits.values(), key=_Edit.order)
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
                inner = [e for e in inner if e.start < end and e.end > start]
                kept = self._render(piece.span, inner)
                text += kept if stays else _reindented(kept, self.indent_at(start), indent)
        return text

    def _layout(self, group: Bracketed, indent: str, column: int, edits: list[_Edit]) -> str:
        flat = ", ".join(self._join(item, indent, -10_000, edits, False) for item in group.items)
        flat = f"{group.opening}{flat}{group.closing}"
        if fits(flat, column + 1):  # A comma or a bracket may follow.
            return flat
        inner = indent + self.indent_unit
        items = [self._join(item, inner, len(inner), edits, False) for item in group.items]
        broken = one_per_line(group.opening, items, indent + group.closing, inner)
        return re.sub(r"\r?\n", self.newline, broken)


def _reindented(text: str, old: str, new: str) -> str:
    if old == new or '"""' in text or "'''" in text or re.search(r"\\\r?\n", text):
        return text
    return re.sub(rf"\n{old}(?=[ \t]*\S)", "\n" + new, text)
