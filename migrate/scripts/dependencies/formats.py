"""Reads and edits each kind of dependency file, leaving every other character alone."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tomlkit
import yaml
from packaging.specifiers import SpecifierSet

from migrate.edit.editor import Editor
from migrate.scripts.dependencies.pins import (
    PACKAGE,
    conda_pin,
    excludes_us,
    name_of,
    needed,
    parsed,
    poetry_pin,
)
from migrate.source.file import read_source

_Edit = tuple[int, int, str]


@dataclass(frozen=True)
class Pin:
    name: str
    allowed: SpecifierSet
    #: What to write in its place, if it excludes this package.
    loosened: str | None = None


def _pip_pin(text: str) -> Pin | None:
    if (one := parsed(text)) is None:
        return None
    pin = Pin(name_of(one.name), one.specifier)
    if not (excludes_us(one.name, one.specifier) or (one.url and pin.name == "ray")):
        return pin
    head = re.match(r"[\w.-]+(\s*\[.*?\])?", text)
    marker = re.search(r"\s*;.*", text) if one.marker else None
    assert head is not None
    return Pin(pin.name, pin.allowed, head[0] + (marker[0] if marker else ""))


def _conda_pin(text: str) -> Pin | None:
    if not (match := re.match(r"([\w.:/-]+)(.*)", text)):
        return None
    name, allowed = name_of(match[1]), conda_pin(match[2])
    if not excludes_us(name, allowed):
        return Pin(name, allowed)
    return Pin(name, allowed, f"{match[1]}{needed()[name]}" if name == "python" else match[1])


class _InText:
    """A format whose entries are found by their places in the text."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self.text = path, text
        self.newline = "\r\n" if "\r\n" in text else "\n"
        self.entries = [(start, end, pin) for start, end, pin in self.find() if pin]
        self.pins = [pin for *_, pin in self.entries]

    def find(self) -> Iterator[tuple[int, int, Pin | None]]:
        raise NotImplementedError

    def addition(self) -> _Edit | None:
        """On a line of its own, after that of Ray or else after the last."""
        of_ray = [entry for entry in self.entries if entry[2].name == "ray"]
        return self.line_after(*(of_ray[:1] or self.entries)[-1][:2]) if self.entries else None

    def line_after(self, start: int, end: int) -> _Edit:
        prefix = self.text[self.text.rfind("\n", 0, start) + 1 : start]
        prefix = prefix.rstrip("\"'") if re.fullmatch(r"[\s\"'-]*", prefix) else "    "
        at = end + len(re.split(r"\r?\n", self.text[end:], maxsplit=1)[0])
        return at, at, f"{self.newline}{prefix}{PACKAGE}"

    def edited(self, adds: bool) -> str:
        edits = [(start, end, pin.loosened) for start, end, pin in self.entries if pin.loosened]
        if adds and (addition := self.addition()):
            edits.append(addition)
        text = self.text
        for start, end, new in sorted(edits, reverse=True):
            text = text[:start] + new + text[end:]
        return text


class Requirements(_InText):
    def find(self) -> Iterator[tuple[int, int, Pin | None]]:
        return _lines(self.text, 0, len(self.text))


def _lines(text: str, start: int, end: int) -> Iterator[tuple[int, int, Pin | None]]:
    line = re.compile(r"[ \t]*(\w.*?)?(?:[ \t]+(?:#|--|\\).*)?[ \t\r]*(?:\n|\Z)|.*\n?")
    for match in line.finditer(text, start, end):
        if match[1]:
            yield *match.span(1), _pip_pin(match[1])


class SetupCfg(_InText):
    _LIST = re.compile(r"^install_requires\s*[=:](.*(?:\n(?:[ \t#;].*|\r?$))*)", re.MULTILINE)
    _EXTRAS = re.compile(r"^\[options\.extras_require\].*((?:\n(?!\[).*)*)", re.MULTILINE)
    _EXTRA = re.compile(r"^[\w.-]+\s*[=:](.*(?:\n(?:[ \t#;].*|\r?$))*)", re.MULTILINE)

    def find(self) -> Iterator[tuple[int, int, Pin | None]]:
        # The extras come first, so that the last entry is one of `install_requires`.
        extras = self._EXTRAS.search(self.text)
        lists = [*(self._EXTRA.finditer(self.text, *extras.span(1)) if extras else ())]
        for match in (*lists, *self._LIST.finditer(self.text)):
            yield from _lines(self.text, *match.span(1))


class SetupPy(_InText):
    def find(self) -> Iterator[tuple[int, int, Pin | None]]:
        editor = Editor(read_source(self.path, self.text.encode()))
        for node in ast.walk(editor.source.tree):
            items: Any = node.elts if isinstance(node, ast.List) else []
            texts = [getattr(item, "value", None) for item in items]
            pins = [_pip_pin(text) if isinstance(text, str) else None for text in texts]
            # Lists of packages and of keywords may name Ray too, but with no version or extra.
            if any(p and p.name == "ray" and t != "ray" for p, t in zip(pins, texts, strict=True)):
                for (start, end), pin in zip(map(editor.span, items), pins, strict=True):
                    yield start + 1, end - 1, pin

    def line_after(self, start: int, end: int) -> _Edit:
        quote, before = self.text[end], self.text[: start - 1].rpartition("\n")[2]
        gap = " " if before.strip() else self.newline + before
        return start - 1, start - 1, f"{quote}{PACKAGE}{quote},{gap}"


class CondaEnvironment(_InText):
    def find(self) -> Iterator[tuple[int, int, Pin | None]]:
        self.conda = _child(yaml.compose(self.text, yaml.SafeLoader), "dependencies")
        self.pip = [item for node in self.conda for item in _child(node, "pip")]
        for nodes, read in ((self.conda, _conda_pin), (self.pip, _pip_pin)):
            for node in nodes:
                if isinstance(node, yaml.ScalarNode):
                    yield *self._span(node), read(node.value)

    def _span(self, node: yaml.ScalarNode) -> tuple[int, int]:
        return node.start_mark.index + bool(node.style), node.end_mark.index - bool(node.style)

    def addition(self) -> _Edit | None:
        """Under `pip`, since conda does not have this package."""
        if not (scalars := [n for n in self.pip or self.conda if isinstance(n, yaml.ScalarNode)]):
            return None
        start, end = scalars[-1].start_mark.index, scalars[-1].end_mark.index
        has_pip = any(pin.name == "pip" for pin in self.pins)
        if self.text[:start].rstrip()[-1] != "-":  # The list is in brackets.
            new = PACKAGE if self.pip else f"{'pip, ' * (not has_pip)}{{pip: [{PACKAGE}]}}"
            return end, end, f", {new}"
        at, _, line = self.line_after(start, end)
        item = line.removesuffix(PACKAGE)
        nested = item.replace(self.newline, f"{self.newline}  ")
        section = f"{f'{item}pip' * (not has_pip)}{item}pip:{nested}{PACKAGE}"
        return at, at, line if self.pip else section


def _child(node: yaml.Node | None, name: str) -> list[yaml.Node]:
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    found = (value for key, value in pairs if key.value == name)
    return next((one.value for one in found if isinstance(one, yaml.SequenceNode)), [])


class Pyproject:
    def __init__(self, path: Path, text: str) -> None:
        self.document: Any = tomlkit.parse(text)
        self.is_crlf = "\r\n" in text
        project = self.document.get("project", {})
        poetry = self.document.get("tool", {}).get("poetry", {})
        groups = [poetry, *poetry.get("group", {}).values()]
        self.holders = [
            holder
            for holder in (
                project.get("dependencies"),
                *(group.get("dependencies") for group in groups),
                *project.get("optional-dependencies", {}).values(),
                *self.document.get("dependency-groups", {}).values(),
            )
            if holder is not None
        ]
        self.entries = [entry for holder in self.holders for entry in self._entries(holder)]
        allowed = poetry_pin(project.get("requires-python", ""))
        if excludes_us("python", allowed):
            pin = Pin("python", allowed, str(needed()["python"]))
            self.entries.append((project, project, "requires-python", pin))
        self.pins = [pin for *_, pin in self.entries]

    def _entries(self, holder: list[Any] | dict[str, Any]) -> Iterator[tuple[Any, Any, Any, Pin]]:
        """Its list or table, the place that has the pin, and the key there."""
        if isinstance(holder, list):
            pins = (_pip_pin(item) if isinstance(item, str) else None for item in holder)
            yield from ((holder, holder, i, pin) for i, pin in enumerate(pins) if pin)
            return
        for name, given in holder.items():
            for one in given if isinstance(given, list) else [given]:
                place, key = (one, "version") if isinstance(one, dict) else (holder, name)
                allowed = poetry_pin(place.get(key, ""))
                loose = str(needed()["python"]) if name == "python" else "*"
                pin = Pin(name_of(name), allowed, loose if excludes_us(name, allowed) else None)
                yield holder, place, key, pin

    def edited(self, adds: bool) -> str:
        for _, place, key, pin in self.entries:
            if pin.loosened:
                place[key] = pin.loosened
        with_ray = (holder for holder, *_, pin in self.entries if pin.name == "ray")
        for holder in [*with_ray, *self.holders][:1] if adds else ():
            if isinstance(holder, list):
                holder.append(PACKAGE)
            else:
                holder[PACKAGE] = "*"
        text = tomlkit.dumps(self.document)
        return re.sub(r"\r?\n", "\r\n", text) if self.is_crlf else text


Format = _InText | Pyproject
_BY_NAME: dict[str, type[Format]] = {
    "pyproject.toml": Pyproject,
    "setup.cfg": SetupCfg,
    "setup.py": SetupPy,
}


def format_of(path: Path) -> type[Format] | None:
    name = path.name.lower()
    if name.endswith((".txt", ".in")):
        is_listed = "requirements" in name or path.parent.name == "requirements"
        return Requirements if is_listed or name.startswith("constraints") else None
    if re.fullmatch(r".*(env|conda).*\.ya?ml", name):
        return CondaEnvironment
    return _BY_NAME.get(name)
