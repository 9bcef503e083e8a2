"""Puts a `# TODO(migrate CODE)` comment on the line of each finding that needs a person."""

from __future__ import annotations

import tokenize
from bisect import bisect_left
from collections.abc import Iterable
from functools import cached_property, lru_cache
from itertools import takewhile

import yaml

from migrate.codes import Finding
from migrate.edit.editor import Editor
from migrate.edit.text import TextEditor
from migrate.source.file import Source, TextFile
from migrate.source.index import Project

TODO = "# TODO(migrate"


class _Lines:
    def __init__(self, file: TextFile) -> None:
        self.file, self.lines = file, TextEditor(file.text).lines

    @cached_property
    def _ends(self) -> dict[int, bool]:
        """The lines that can take a comment, and whether each ends its statement."""
        if not isinstance(self.file, Source):
            return dict.fromkeys(self._yaml_lines(), True)
        tokens, kinds = Editor(self.file).tokens, (tokenize.NEWLINE, tokenize.NL)
        return {t.start[0]: t.type == tokenize.NEWLINE for t in tokens if t.type in kinds}

    def _yaml_lines(self) -> list[int]:
        if self.file.path.suffix == ".json":
            return []
        inside: set[int] = set()
        for token in yaml.scan(self.file.text):
            if isinstance(token, yaml.ScalarToken):
                is_block = token.style in ("|", ">")
                inside.update(range(token.start_mark.line + 1 + is_block, token.end_mark.line + 1))
        return [number for number in range(1, len(self.lines) + 1) if number not in inside]

    def places(self, line: int) -> list[int]:
        """Indices of the line for a comment, and of the later ones that a formatter moves it to."""
        numbers = list(self._ends)
        found: list[int] = []
        for number in numbers[bisect_left(numbers, line) :]:
            if not found or self.lines[number - 1].lstrip().startswith((")", "]", "}")):
                found.append(number - 1)
            if self._ends[number]:
                break
        return found

    def above(self, index: int) -> int:
        """The index before which a comment can stand for that line, outside any string."""
        return max((number for number in self._ends if number <= index), default=0)

    def comments_above(self, index: int) -> list[str]:
        earlier = reversed(self.lines[: self.above(index)])
        return list(takewhile(lambda line: line.lstrip().startswith("#"), earlier))

    def statement(self, line: int) -> str:
        ends = [number for number, is_end in self._ends.items() if is_end]
        index = bisect_left(ends, line)
        last = ends[index] if index < len(ends) else len(self.lines)
        return "".join(self.lines[ends[index - 1] if index else 0 : last])


_lines_of = lru_cache(maxsize=4)(_Lines)


def with_todos(file: TextFile, findings: Iterable[Finding]) -> bytes:
    """Adds no lines, so the findings' line numbers hold."""
    lines, editor, marked = _lines_of(file), TextEditor(file.text), set()
    for finding in findings:
        marker = f"TODO(migrate {finding.code})"
        for index in lines.places(finding.line)[:1]:
            there = lines.lines[index] + lines.statement(finding.line)
            if marker not in there and (index, marker) not in marked:
                marked.add((index, marker))
                editor.insert(editor.end_of(index + 1), f"  # {marker}: {finding.rule.title}")
    return file.encode(editor.render()) if marked else file.data


def lifted(file: TextFile, indices: Iterable[int]) -> str:
    """With the TODOs at the ends of these lines on lines of their own, above them."""
    places, lines = _Lines(file), TextEditor(file.text).lines
    for index in sorted(indices, reverse=True):
        text = lines[index].rstrip("\r\n")
        end, (kept, *todos) = lines[index][len(text) :], text.split(f"  {TODO}")
        lines[index], start = kept + end, places.above(index)
        indent = lines[start][: -len(lines[start].lstrip(" \t"))]
        lines[start:start] = [f"{indent}{TODO}{todo}{end or chr(10)}" for todo in todos]
    return "".join(lines)


def is_accepted(project: Project, finding: Finding) -> bool:
    file = project.source(finding.path) if finding.path in project.files else None
    return is_accepted_in(file, finding)


def is_accepted_in(file: TextFile | None, finding: Finding) -> bool:
    """Whether the line, or a comment right above it, carries `# migrate: ignore[CODE]`."""
    if file is None or "migrate: ignore[" not in file.text or getattr(file, "problem", None):
        return False
    lines = _lines_of(file)
    places = lines.places(finding.line)
    above = (text for index in places[:1] for text in lines.comments_above(index))
    texts = (*above, *(lines.lines[index] for index in places))
    listed = (text.partition("migrate: ignore[")[2].partition("]")[0] for text in texts)
    return finding.code in map(str.strip, ",".join(listed).split(","))
