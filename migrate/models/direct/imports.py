"""Drops the imports that only the old form needed, and adds those of the new one."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Sequence

import libcst as cst

from migrate.models.analysis.import_plan import Import, ImportPlan, insertion_line
from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.direct.hierarchy import Draft
from migrate.models.direct.tree import Tree, dotted, only
from migrate.models.general.comments import comments_in
from migrate.models.general.imports import EditImports
from migrate.source.file import Source
from migrate.source.index import Project, import_bindings
from migrate.source.scopes import statements


def _names_in_ast(tree: ast.AST, without: Collection[ast.AST] = ()) -> set[str]:
    used, stack = set(), [tree]
    while stack:
        if isinstance(node := stack.pop(), ast.Name):
            used.add(node.id)
        elif node not in without:
            stack += ast.iter_child_nodes(node)
            annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
            texts = ast.walk(annotation) if annotation else ()
            used.update(*(_words(x.value) for x in texts if isinstance(x, ast.Constant)))
    return used


def _names_in_cst(node: cst.ClassDef) -> set[str]:
    tree = Tree(node)
    texts = (x for note in tree.find(cst.Annotation) for x in Tree(note).find(cst.SimpleString))
    variables = (x for x in tree.variables if not isinstance(tree.parents[x], cst.FunctionDef))
    return {name.value for name in variables}.union(*(_words(text.value) for text in texts))


def _words(annotation: object) -> list[str]:
    return re.findall(r"\w+", str(annotation))


def with_imports(
    project: Project, source: Source, module: cst.Module, drafts: Sequence[Draft]
) -> cst.Module:
    """`module` is `source` with these classes simplified, and still has its old imports."""
    old = [draft.cls.node for draft in drafts]
    used = _names_in_ast(source.tree, old).union(*(_names_in_cst(d.node) for d in drafts))
    dead = set().union(*map(_names_in_ast, old)) - used
    needed = {entry for draft in drafts for entry in draft.imports}
    first_class = min(n.lineno for n in ast.walk(source.tree) if isinstance(n, ast.ClassDef))
    ours = [n.lineno for n in source.tree.body if getattr(n, "module", None) == RUNTIME]
    plan = ImportPlan(
        add={Import(home, name, name) for home, name in needed if name in used},
        insert_at=ours[0]
        if ours and ours[0] < first_class
        else insertion_line(source, first_class),
    )
    for binding in import_bindings(source):
        if binding.name in dead and binding.scope is source.scope and binding.alias:
            # Importing one of the user's own files may do more than bind a name.
            is_external = project.resolve_binding(source, binding).external
            if is_external and not project.is_exported(source, binding):
                plan.drop.add((binding.line, binding.alias.name, binding.alias.asname))
    lines = _lines(source.tree, module)
    module = _join_existing(module, plan, lines, first_class)
    return module.visit(_TopLevelImports(plan, lines.__getitem__))


def _join_existing(
    module: cst.Module, plan: ImportPlan, lines: dict[cst.CSTNode, int], first_class: int
) -> cst.Module:
    """Moves each name that is to be added into a line that imports from its module."""
    body = list(module.body)
    for i, line in enumerate(module.body):
        node = only(line)
        if not isinstance(node, cst.ImportFrom) or isinstance(node.names, cst.ImportStar):
            continue
        new = sorted(x for x in plan.add if x.module == dotted(node.module) and not node.relative)
        if new and lines[line] < first_class:
            plan.add -= set(new)
            names = list(node.names)
            for entry in new:
                names = _with_name(names, entry.name)
            joined = node.with_changes(names=names)
            body[i] = line.with_changes(body=[joined])
            lines |= {joined: lines[node], body[i]: lines[line]}
    return module.with_changes(body=body)


def _with_name(names: list[cst.ImportAlias], name: str) -> list[cst.ImportAlias]:
    """The commas, which hold the layout, stay in place; the last one stays last."""
    at = sum(alias.evaluated_name < name for alias in names)
    aliases = [*names[:at], cst.ImportAlias(cst.Name(name)), *names[at:]]
    is_plain = len(names) > 1 and not any(comments_in(names[0]))
    commas = [alias.comma for alias in names]
    commas.insert(min(at, len(names) - 1), commas[0] if is_plain else cst.MaybeSentinel.DEFAULT)
    return [alias.with_changes(comma=comma) for alias, comma in zip(aliases, commas, strict=True)]


class _TopLevelImports(EditImports):
    def on_visit(self, node: cst.CSTNode) -> bool:
        return not isinstance(node, (cst.ClassDef, cst.FunctionDef, cst.BaseExpression))


def _lines(tree: ast.Module, module: cst.Module) -> dict[cst.CSTNode, int]:
    """The lines in `tree` of the module's own statements and imports, paired up by their order."""
    lines: dict[cst.CSTNode, int] = {}
    remaining = iter(tree.body)
    for statement in module.body:
        count = len(statement.body) if isinstance(statement, cst.SimpleStatementLine) else 1
        lines[statement] = [next(remaining) for _ in range(count)][0].lineno  # noqa: RUF015
    found = (node for node, _ in statements(tree) if isinstance(node, (ast.Import, ast.ImportFrom)))
    inside = Tree(module, shallow=True)
    imports = [
        node
        for node in inside.nodes
        if isinstance(node, (cst.Import, cst.ImportFrom))
        and not any(isinstance(outer, cst.ClassDef) for outer in inside.around(node))
    ]
    return lines | {new: old.lineno for new, old in zip(imports, found, strict=True)}
