"""Finds the env or distribution behind a name, where importing the code does not register it."""

from __future__ import annotations

import ast
import importlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from migrate.sandbox.child import scripts
from migrate.sandbox.child.errors import CannotCheck
from migrate.sandbox.child.loader import Loader

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


def registered_creator(name: str, loader: Loader) -> Any:
    """None if the project registers no such name. Only the statements that it needs run."""
    found = _registrations("register_env", name, loader)
    if len({ast.dump(creator) for _, _, creator in found}) > 1:
        places = ", ".join(f"{Path(file).name}:{node.lineno}" for file, _, node in found)
        raise CannotCheck(
            f"{name!r} is registered in different ways ({places}). Name the env as pkg.mod:Class"
        )
    return _evaluate(*found[0], loader) if found else None


def register_named(model_config: dict[str, Any], loader: Loader) -> None:
    """Runs the project's own calls for what a model config names, whichever stack they are for."""
    _register_networks(model_config, loader)
    name = model_config.get("custom_action_dist")
    found = _registrations("register_custom_action_dist", name, loader) if name else []
    for file, path, _ in found[:1]:
        _evaluate(file, path, path[-1], loader)


def _register_networks(model_config: dict[str, Any], loader: Loader) -> None:
    """SAC's have configs of their own."""
    for own in (value for value in model_config.values() if isinstance(value, dict)):
        name = own.get("custom_model")
        for file, path, _ in (
            _registrations("register_custom_model", name, loader)[:1] if name else ()
        ):
            _evaluate(file, path, path[-1], loader)


def _registrations(function: str, name: str, loader: Loader) -> list[tuple[str, list[Any], Any]]:
    found = []
    for file, copy in loader.sources.items():
        try:
            tree = loader.parse(file) if function.encode() in Path(copy).read_bytes() else None
        except (SyntaxError, ValueError):
            continue
        for path in _paths_to_calls(function, tree, []) if tree else ():
            key, value = _arguments(path[-1])
            if value and name in _strings(key, path[0], loader):
                found.append((file, path, value))
    return found


def _paths_to_calls(function: str, node: Any, around: list[Any]) -> Iterator[list[Any]]:
    """Each from the module down to a call of it."""
    if isinstance(node, ast.Call):
        if getattr(node.func, "attr", getattr(node.func, "id", "")) == function:
            yield [*around, node]
    for child in ast.iter_child_nodes(node):
        yield from _paths_to_calls(function, child, [*around, node])


def _arguments(call: ast.Call) -> tuple[Any, Any]:
    """The name, and what is registered under it."""
    named = sorted(call.keywords, key=lambda keyword: not (keyword.arg or "").endswith("name"))
    given: list[Any] = [*call.args, *(keyword.value for keyword in named), None, None]
    return given[0], given[1]


def _strings(key: Any, tree: ast.Module, loader: Loader) -> list[Any]:
    """A literal, or what a variable of that name is set to: here, or else anywhere."""
    variable = getattr(key, "id", None) or getattr(key, "attr", None)
    if variable is None:
        return [_literal(key)]

    def values_in(module: ast.Module) -> list[Any]:
        return [
            _literal(node.value)
            for node in ast.walk(module)
            if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", "") == variable
        ]

    others = (
        file
        for file, copy in loader.sources.items()
        if variable.encode() in Path(copy).read_bytes()
    )
    return values_in(tree) or [value for file in others for value in values_in(loader.parse(file))]


def _literal(node: Any) -> Any:
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def _module_name(file: str) -> str:
    root = Path(file).parent
    while (root / "__init__.py").is_file():
        root = root.parent
    if str(root) not in map(os.path.realpath, sys.path):
        sys.path.append(str(root))
    parts = Path(file).relative_to(root).with_suffix("").parts
    return ".".join(parts[:-1] if parts[-1] == "__init__" else parts)


def _evaluate(file: str, path: list[Any], creator: ast.expr, loader: Loader) -> Any:
    # That the file is a script, or fails elsewhere, says nothing about the model.
    failures, found_scripts = list(loader.failures), list(loader.scripts)
    module = importlib.import_module(_module_name(file))
    loader.failures, loader.scripts = failures, found_scripts

    # The statements before the call in each block around it, and whether that is in a function.
    before: dict[ast.stmt, bool] = {}
    for depth, child in enumerate(path[1:], start=1):
        parent = path[depth - 1]
        is_local = any(isinstance(node, _FUNCTIONS) for node in path[:depth])
        for _, block in ast.iter_fields(parent) if isinstance(child, ast.stmt) else ():
            if isinstance(block, list) and child in block:
                is_all = depth == 1 and isinstance(child, _FUNCTIONS)  # It is called at the end.
                earlier = block if is_all else block[: block.index(child)]
                before.update(dict.fromkeys(earlier, is_local))
    ran = scripts.definitions(path[0]) if scripts.is_script(path[0]) else set(path[0].body)
    needed = scripts.needed_by(creator, before.keys() - scripts.launchers(path[0]))
    names = vars(module)
    for statement in (s for s in before if s in needed and s not in ran):
        if before[statement] and names is vars(module):
            names = dict(names)
        block = ast.parse("")
        block.body = [statement]
        exec(compile(block, file, "exec", dont_inherit=True), names)
    return eval(compile(ast.Expression(creator), file, "eval", dont_inherit=True), names)
