"""Imports gymnasium, or gym's old interface on it, under the local names that gym had."""

from __future__ import annotations

import ast
import re

from migrate.edit.editor import Editor

#: The modules that the package with the old interface has of its own.
_WITH_OLD_INTERFACE = re.compile(r"(\.core|\.utils(\.seeding)?|\.wrappers)?$|(\.wrappers)\.")
_CLASSIC = re.compile(r"gymnasium\.envs\.(classic_control|toy_text)\b")


def replace_gym(editor: Editor, package: str) -> None:
    for binding in editor.source.imports:
        node, alias, old = binding.statement, binding.alias, binding.module
        if alias is None or old.partition(".")[0] != "gym":
            continue
        rest = old.removeprefix("gym")
        own = package != "gymnasium" and _WITH_OLD_INTERFACE.match(rest)
        module = f"{package}{own[3] or rest}" if own else f"gymnasium{rest}"
        if isinstance(node, ast.ImportFrom):
            are_envs = all(other.name.endswith("Env") for other in node.names)
            if package != "gymnasium" and are_envs and _CLASSIC.match(module):
                module = f"{package}.classic"
        elif not alias.asname:
            # `import gym.spaces` bound `gym` too, and the package loads its submodules itself.
            module = f"{package} as gym"
        start = editor.span(node if isinstance(node, ast.ImportFrom) else alias)[0]
        written = re.compile(r"gym(\s*\.\s*\w+)*").search(editor.text, start)
        assert written is not None
        editor.replace(written.span(), module)
