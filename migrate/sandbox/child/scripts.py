"""Tells a script's definitions from the statements that train, parse results or delete files."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator

#: Of the file that stands in for a notebook, which is a script whatever it holds.
NOTEBOOK_SUFFIX = "_ipynb.py"

_STARTS_TRAINING = re.compile(
    r"ray\.init|(.*\.)?tune\.run|(.*\.)?(run_experiments|Tuner|build_algo|[A-Z]\w*Trainer)"
)
_REGISTERS = re.compile(r"(.*\.)?(register\w*|set_default_\w+)|sys\.path\.\w+")
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def _name_of(node: ast.AST) -> str:
    if isinstance(node, ast.Attribute):
        return f"{_name_of(node.value)}.{node.attr}"
    if isinstance(node, (ast.Subscript, ast.Call)):
        return _name_of(node.value if isinstance(node, ast.Subscript) else node.func)
    return getattr(node, "id", "")


def _calls(node: ast.AST) -> Iterator[str]:
    return (_name_of(call.func) for call in ast.walk(node) if isinstance(call, ast.Call))


def _is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and _name_of(getattr(node.test, "left", node)) == "__name__"


def launchers(tree: ast.Module) -> set[ast.stmt]:
    """The top-level statements and functions that start Ray or a training run."""
    found: set[ast.stmt] = set()
    candidates = [s for s in tree.body if not isinstance(s, ast.ClassDef) and not _is_main_guard(s)]
    while True:
        names = {getattr(statement, "name", None) for statement in found}
        more = {
            s
            for s in candidates
            if any(c in names or _STARTS_TRAINING.fullmatch(c) for c in _calls(s))
        }
        if more == found:
            return found
        found = more


def is_script(tree: ast.Module) -> bool:
    return any(not isinstance(statement, _DEFINITIONS) for statement in launchers(tree))


def _reads(node: ast.AST) -> set[str]:
    return {n.id for n in ast.walk(node) if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Load)}


def _changes(statement: ast.stmt) -> set[str]:
    names = set()
    for node in ast.walk(statement):
        if isinstance(getattr(node, "ctx", None), ast.Store):
            names.add(_name_of(node))
        elif isinstance(node, ast.Expr) and re.search(
            r"\.(add\w*|append|extend|update)$", _name_of(node.value)
        ):
            names.add(_name_of(node.value))
    return {name.partition(".")[0] for name in names}


def needed_by(node: ast.AST, statements: Collection[ast.stmt]) -> set[ast.stmt]:
    """Those that give a value to a name that `node` reads, directly or through each other."""

    def bound(statement: ast.stmt) -> set[str]:
        if isinstance(statement, _DEFINITIONS):
            return {statement.name}
        if any(map(_STARTS_TRAINING.fullmatch, _calls(statement))) or _is_main_guard(statement):
            return set()
        aliases = (alias for alias in ast.walk(statement) if isinstance(alias, ast.alias))
        return _changes(statement) | {(a.asname or a.name).partition(".")[0] for a in aliases}

    found: set[ast.stmt] = set()
    while True:
        names = _reads(node).union(*map(_reads, found))
        more = {statement for statement in statements if names & bound(statement)}
        if more == found:
            return found
        found = more


def definitions(tree: ast.Module) -> set[ast.stmt]:
    """Imports, definitions, registrations and constants, and the statements that those need."""
    launching = launchers(tree)
    candidates = [s for s in tree.body if s not in launching and not _is_main_guard(s)]

    def is_harmless(statement: ast.stmt) -> bool:
        defines = any(
            isinstance(n, (ast.Import, ast.ImportFrom, ast.ClassDef)) for n in ast.walk(statement)
        )
        calls = list(_calls(statement))
        if isinstance(statement, (ast.Assign, ast.AnnAssign)):
            return not calls
        registers = isinstance(statement, ast.Expr) and _REGISTERS.fullmatch(
            _name_of(statement.value)
        )
        return defines or bool(registers) or isinstance(statement, _DEFINITIONS)

    kept = {statement for statement in candidates if is_harmless(statement)}
    # What only a constant or an unused function reads is not worth running anything for.
    roots = {s for s in kept if not isinstance(s, (ast.Assign, ast.AnnAssign, ast.FunctionDef))}
    while True:
        needed = {name for statement in roots for name in _reads(statement)}
        more = {
            s
            for s in candidates
            if needed & ({s.name} if isinstance(s, _DEFINITIONS) else _changes(s))
        }
        if more <= roots:
            return kept | roots
        roots |= more
