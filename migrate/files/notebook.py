"""A notebook's code cells as one script, and the way back. Nothing else in the file changes."""

from __future__ import annotations

import ast
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

#: Stands before each cell. It is a statement, so that no rewrite moves it as it would a comment.
_MARK = "pass  # <notebook cell {}>\n"
_MARKS = re.compile(r"^pass  # <notebook cell (\d+)>\n", re.MULTILINE)
_MASKED = re.compile(r"^.*# <notebook magic (\d+)>.*$", re.MULTILINE)
_MAGIC = re.compile(
    r"(\s*)(?:([\w., ]+=)\s*[%!]|[%!?]|[\w.]+\?\??\s*$|(?:cd|conda|ls|mkdir|pip|pwd) )"
)
#: Cell magics whose body is Python that runs in the notebook.
_HEADER = re.compile(r"\s*%%(time|timeit|capture|prun)\b.*\n")
_SPACE = re.compile(r"[\s,:]*")


def parse(text: str) -> ast.Module:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Old escape sequences are not our business.
        return ast.parse(text)


@dataclass(frozen=True)
class _Cell:
    #: Where the JSON value of `source` is in the file.
    span: tuple[int, int]
    header: str
    #: With its magics masked; None if it is not Python.
    code: str | None
    newline: str


class Notebook:
    def __init__(self, text: str) -> None:
        self.text = text
        self._magics: list[str] = []
        #: The code cells, by their place among all cells, counted from 1.
        self._cells: dict[int, _Cell] = {}
        #: What is not in the script: its cell, what it is, and its text.
        self.left_out: list[tuple[int, str, str]] = []
        content = json.loads(text)
        if not isinstance(content, dict) or not isinstance(content.get("cells"), list):
            raise ValueError("it is not a notebook of format 4; open and save it with Jupyter")
        cells = dict(_members(text, text.index("{")))["cells"]
        for (number, (start, _)), cell in zip(
            _members(text, cells[0]), content["cells"], strict=True
        ):
            kind = cell.get("cell_type") if isinstance(cell, dict) else "raw"
            if kind not in ("markdown", "raw") and cell.get("source"):
                span = dict(_members(text, start))["source"]
                self._add(int(number) + 1, span, "".join(map(str, cell["source"])), kind)
        self.script = "".join(
            _MARK.format(number) + (cell.code or "") + "\n" for number, cell in self._cells.items()
        )

    def _add(self, number: int, span: tuple[int, int], text: str, kind: object) -> None:
        newline, text = "\r\n" if "\r\n" in text else "\n", text.replace("\r\n", "\n")
        header = match[0] if (match := _HEADER.match(text)) else ""
        known = len(self._magics)
        is_other_language = not header and text.lstrip().startswith("%%")
        code = None if is_other_language or kind != "code" else self._masked(text[len(header) :])
        if kind != "code":
            self.left_out.append((number, f"a cell of the unknown type {kind!r}", text))
        elif code is None:
            self.left_out.append((number, "a cell that is not valid Python", text))
        else:
            self.left_out += [(number, "a magic", magic) for magic in self._magics[known:]]
        self._cells[number] = _Cell(span, header, code, newline)

    def _masked(self, code: str) -> str | None:
        """Only a line that Python stumbles on is a magic: `% n` may continue an expression."""
        lines = code.split("\n")
        while True:
            try:
                parse("\n".join(lines) + "\n")
                return None if _MARKS.search(code) or _MASKED.search(code) else "\n".join(lines)
            except SyntaxError as error:
                index = min(error.lineno or 1, len(lines)) - 1
            except ValueError:
                return None
            if _MASKED.match(lines[index]) or not (magic := _MAGIC.match(lines[index])):
                return None
            valid = f"{magic[2]} get_ipython()" if magic[2] else "pass"
            while True:
                is_continued = lines[index].endswith("\\") and index + 1 < len(lines)
                self._magics.append(lines[index])
                lines[index] = f"{magic[1]}{valid}  # <notebook magic {len(self._magics) - 1}>"
                index, valid = index + 1, "pass"
                if not is_continued:
                    break

    def with_script(self, script: str) -> str:
        """The file's text, with the cells that differ in `script` replaced."""
        before, *parts = _MARKS.split(script)
        codes = dict(zip(map(int, parts[::2]), parts[1::2], strict=True))
        assert list(codes) == list(self._cells), "a rewrite lost a cell of the notebook"
        edits = []
        for number, cell in self._cells.items():
            if cell.code is None:
                before += codes[number].removeprefix("\n")
                continue
            code, before = before + codes[number].removesuffix("\n"), ""
            if code != cell.code:
                code = code if cell.code.endswith("\n") else code.rstrip("\n")
                edits.append((cell, _MASKED.sub(lambda m: self._magics[int(m[1])], code)))
        text = self.text
        for cell, code in reversed(edits):
            start, end = cell.span
            source = (cell.header + code).replace("\n", cell.newline)
            text = text[:start] + self._as_json(source, text[start:end]) + text[end:]
        return text

    def _as_json(self, code: str, old: str) -> str:
        """Laid out as the old value was."""
        only_ascii = self.text.isascii()
        if not old.startswith("["):
            return json.dumps(code, ensure_ascii=only_ascii)
        first, last = old[1 : old.index('"')], old[old.rindex('"') + 1 :]
        lines = re.findall(r"[^\n]*\n|[^\n]+", code)
        items = [json.dumps(line, ensure_ascii=only_ascii) for line in lines]
        separator = f",{first}" if first or '", "' not in self.text else ", "
        return f"[{first}{separator.join(items)}{last}" if items else "[]"

    def first_line_of(self, number: int) -> int:
        return self.script.count("\n", 0, self.script.index(_MARK.format(number))) + 2

    def place(self, line: int) -> tuple[int, int]:
        """The cell that holds a line of the script, and the line in that cell."""
        numbers = [number for number in self._cells if self.first_line_of(number) <= line]
        if not numbers:
            return 0, line
        header = self._cells[numbers[-1]].header.count("\n")
        return numbers[-1], line - self.first_line_of(numbers[-1]) + 1 + header


def _members(text: str, start: int) -> Iterator[tuple[str, tuple[int, int]]]:
    """The key or index, and the span, of each value in the JSON object or array at `start`."""
    decoder, position, index = json.JSONDecoder(), start + 1, 0
    while text[position := _after_space(text, position)] not in "]}":
        key = str(index)
        if text[start] == "{":
            key, position = decoder.raw_decode(text, position)
            position = _after_space(text, position)
        _, end = decoder.raw_decode(text, position)
        yield key, (position, end)
        position, index = end, index + 1


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
