"""One script under edit: its text, the imports that the edits need, and builder calls to split."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field

from migrate.configs.trace.values import Entry, Form
from migrate.edit.editor import Editor
from migrate.edit.imports import ImportPlan
from migrate.edit.text import Bracketed, Kept, Piece
from migrate.source.collect import grouped
from migrate.source.file import Source
from migrate.source.index import Project
from rlmodule_rnn._old_stack import table as known


@dataclass
class _Call:
    """What becomes of one builder call."""

    #: The method that each argument goes to; None drops it.
    homes: dict[ast.AST, str | None] = field(default_factory=dict)
    #: Further calls to chain after it.
    added: list[Bracketed] = field(default_factory=list)


class Script(Editor):
    def __init__(self, project: Project, source: Source) -> None:
        super().__init__(source)
        self.imports = ImportPlan(project, source)
        self._calls: dict[ast.Call, _Call] = {}

    def name_for(self, module: str, name: str, line: int) -> str:
        return self.imports.name_for(module, name, line)

    def call(self, node: ast.AST) -> _Call:
        assert isinstance(node, ast.Call)
        return self._calls.setdefault(node, _Call())

    def rename_setting(self, entry: Entry, name: str, method: str | None = None) -> None:
        assert entry.key_node is not None
        self.rename(entry.key_node, name)
        if entry.form is Form.BUILDER and (method := method or known.HOMES.get(name)):
            self.call(entry.holder).homes[entry.key_node] = method

    def drop_setting(self, entry: Entry) -> None:
        assert entry.value_node is not None
        if entry.form is Form.BUILDER:
            self.call(entry.holder).homes[entry.key_node or entry.value_node] = None
        elif entry.form is Form.STORE:
            self.remove_statement(entry.holder)
        else:
            assert entry.key_node is not None
            self.remove_item(entry.holder, entry.key_node, entry.value_node)

    def render(self) -> str:
        for node, plan in self._calls.items():
            self._split(node, plan)
        return super().render()

    def _split(self, node: ast.Call, plan: _Call) -> None:
        assert isinstance(node.func, ast.Attribute)
        written = node.func.attr
        own = known.RENAMED_METHODS.get(written, written)
        homes = {a: plan.homes.get(a, own) for a in (*node.args, *node.keywords)}
        methods = list(dict.fromkeys(filter(None, homes.values())))
        stays = own if own in methods or not methods else methods[0]
        moved = grouped((home, [Kept(self.item_span(node, a, a))]) for a, home in homes.items())
        added = [Bracketed(f".{m}(", moved[m], ")") for m in methods if m != stays] + plan.added
        dot, end = self.text.rfind(".", 0, self.span(node.func)[1]), self.span(node)[1]
        separator = ""
        if self.starts_line(dot):
            continued = self.text[: self.line_start(dot)].rstrip("\r\n").endswith("\\")
            separator = (" \\\n" if continued else "\n") + self.indent_at(dot)
        chained: list[Piece] = [piece for group in added for piece in (separator, group)]

        if homes and not methods and "#" not in self.text[dot:end]:
            if added:
                self.replace((dot, end), *chained[1:])
            else:
                self._remove_call(node, dot)
            return
        if stays != written:
            self.rename(node.func, stays)
        for argument, method in homes.items():
            if method != stays:
                self.remove_item(node, argument, argument)
        if chained:
            self.replace((end - 1, end), ")", *chained)

    def _remove_call(self, node: ast.Call, dot: int) -> None:
        assert isinstance(node.func, ast.Attribute)
        statement, receiver = self.parents[node], node.func.value
        if isinstance(receiver, (ast.Name, ast.Attribute)):
            targets = [ast.unparse(target) for target in getattr(statement, "targets", ())]
            if isinstance(statement, ast.Expr) or targets == [ast.unparse(receiver)]:
                self.remove_statement(statement)
                return
        gap = self.text[self.span(receiver)[1] : dot]
        if re.fullmatch(r"[\s\\]*", gap):
            self.replace((dot - len(gap), self.span(node)[1]))
        else:
            self.remove(dot, self.span(node)[1])


def update_from_dict(settings: Piece) -> Bracketed:
    return Bracketed(".update_from_dict(", [[settings]], ")")


class Scripts(dict[Source, Script]):
    """Makes a script's editor when it is first asked for."""

    def __init__(self, project: Project) -> None:
        self.project = project

    def __missing__(self, source: Source) -> Script:
        self[source] = Script(self.project, source)
        return self[source]
