"""Writes a plan of imports into a file, and keeps the comments of the lines that go."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from itertools import groupby

from migrate.edit.editor import Editor, gaps_between
from migrate.edit.imports import Import, ImportPlan
from migrate.edit.layout import fits, one_per_line
from migrate.edit.text import Kept, Piece
from migrate.source.collect import reachable
from migrate.source.scopes import first_line

_Statement = ast.Import | ast.ImportFrom


def add_module_imports(editor: Editor, plan: ImportPlan) -> None:
    """`import os` goes before the first statement that may follow it."""
    tree = editor.source.tree
    body = tree.body[ast.get_docstring(tree) is not None :]
    if first := next((n for n in body if getattr(n, "module", "") != "__future__"), None):
        editor.put_above(first, [f"import {x.module}" for x in sorted(plan.added) if not x.name])


def with_imports(editor: Editor, plan: ImportPlan, join_before: int = 0) -> bytes:
    """The file with all edits. A new name joins an import of its module above `join_before`."""
    source, added = editor.source, sorted(plan.added)
    is_ended = source.text.endswith("\n")
    dropped = {binding.alias for binding in plan.dropped}
    gone: list[ast.stmt] = []
    for node in sorted({binding.statement for binding in source.imports}, key=editor.span):
        assert isinstance(node, _Statement)
        can_join = node.lineno < join_before and _on_one_line(source.tree.body, node) == [node]
        joining = [new for new in added if can_join and _takes(node, new)]
        added = [new for new in added if new not in joining]
        if not joining and dropped.issuperset(node.names):
            gone.append(node)
        elif joining or not dropped.isdisjoint(node.names):
            _relist(editor, node, dropped, joining)
    earlier = [node for node in source.tree.body if node.lineno < plan.insert_at]
    line = editor.last_line(earlier[-1]) + 1 if earlier else first_line(source.tree.body[0])
    _remove(editor, gone, line if added else 0)
    # A last line without a line break needs one before anything can follow it.
    is_open = not is_ended and line > len(editor.lines)
    is_open = is_open and not set(_on_one_line(source.tree.body, earlier[-1])) <= set(gone)
    if added:
        editor.insert(editor.start_of(line), "\n" * is_open + "".join(_statements(added)))
    text = editor.render()
    return source.encode(text if is_ended else re.sub(r"\r?\n\Z", "", text))


def _statements(imports: list[Import]) -> Iterator[str]:
    for module, group in groupby(imports, key=lambda new: new.module):
        start, names = f"from {module} import ", list(map(str, group))
        flat = start + ", ".join(names)
        yield (flat if fits(flat, 0) else one_per_line(f"{start}(", names, ")", "    ")) + "\n"


def _takes(node: _Statement, new: Import) -> bool:
    is_absolute = isinstance(node, ast.ImportFrom) and not node.level
    return is_absolute and getattr(node, "module", "") == new.module and node.names[0].name != "*"


def _relist(
    editor: Editor, node: _Statement, dropped: set[ast.alias | None], joining: list[Import]
) -> None:
    old = list(map(editor.span, node.names))
    names: list[ast.alias | Import] = [*node.names]
    gaps: list[Piece] = [*gaps_between(old)]
    for new in joining:
        at = sum(other.name < new.name for other in names)
        is_plain = gaps and not (isinstance(gaps[0], Kept) and editor.comments_in(gaps[0].span))
        gaps.insert(at, gaps[0] if is_plain else ", ")
        names.insert(at, new)
    kept = [(i, name) for i, name in enumerate(names) if name not in dropped]
    items: list[Piece] = [
        str(name) if isinstance(name, Import) else editor.kept(name) for _, name in kept
    ]
    editor.relist(node, old, items, [gaps[i] for i, _ in kept[:-1]])


def _remove(editor: Editor, gone: list[ast.stmt], new_at: int) -> None:
    """New imports will stand before the line `new_at`."""
    for node in gone:
        # A `try` that only guarded these would now always succeed.
        outer = editor.parents[node]
        if isinstance(outer, ast.Try) and not (outer.orelse or outer.finalbody or outer in gone):
            is_emptied = all(inner in gone for inner in outer.body)
            gone += [outer] * (is_emptied and outer.body[0].lineno > outer.lineno)
    top = editor.source.tree.body
    vanished: set[int] = set()
    for node in sorted(gone, key=editor.span):
        block = editor.block_of(node)
        beside = _on_one_line(block, node)
        if editor.parents[node] in gone or node is not next(x for x in beside if x in gone):
            continue
        staying: list[Piece] = [editor.kept(other) for other in beside if other not in gone]
        if staying or not editor.starts_line(editor.span(beside[0])[0]):
            editor.relist(beside[0], list(map(editor.span, beside)), staying or ["pass"])
            continue
        first, last = node.lineno, editor.last_line(beside[-1])
        span, is_last = (editor.start_of(first), editor.start_of(last + 1)), block[-1] in beside
        needs_pass = is_last and block is not top and set(block) <= set(gone)
        left = [*editor.comments_in(span), *["pass"] * needs_pass]
        editor.replace(span, *(f"{editor.indent_at(editor.span(node)[0])}{x}\n" for x in left))
        above = max(set(range(first)) - vanished)
        vanished.update(() if left else range(first, last + 1))
        if not (left or is_last or above < first_line(top[0]) or above < new_at <= last + 1):
            if not (editor.lines[above - 1].strip() or editor.lines[last].strip()):
                # Two blank lines would meet.
                editor.replace((editor.start_of(above), editor.start_of(above + 1)))
                vanished.add(above)


def _on_one_line(block: list[ast.stmt], node: ast.stmt) -> list[ast.stmt]:
    """Itself and the statements that semicolons join to it."""
    joined = reachable(
        [node], lambda x: (y for y in block if y.lineno == x.end_lineno or y.end_lineno == x.lineno)
    )
    return [other for other in block if other in joined]
