"""The checks in `value_function` that `forward` was called first."""

from __future__ import annotations

import re
from collections.abc import Iterable

import libcst as cst

from migrate.models.direct.hierarchy import Method
from migrate.models.direct.tree import code, only


def drop_guards(critic: Method, cached: Iterable[str]) -> None:
    """Only those that can do nothing but raise. Any other branch may be the model's real work."""
    names = "|".join(map(re.escape, cached)) or "$^"
    is_set = rf"(self\.({names})isnotNone|hasattr\(self,.({names}).\))"
    is_unset = rf"(self\.({names})isNone|nothasattr\(self,.({names}).\))"
    tree = critic.tree
    asserts = [node for node in tree.find(cst.Assert) if _is_chain(node.test, is_set, "and")]
    branches = [
        line
        for line in critic.statements
        if isinstance(line, cst.If)
        and not line.orelse
        and all(isinstance(only(inner), cst.Raise) for inner in line.body.body)
        and _is_chain(line.test, is_unset, "or")
    ]
    critic.drop((*map(tree.line_of, asserts), *branches))


def _is_chain(test: cst.BaseExpression, link: str, word: str) -> bool:
    text = re.sub(r"\s|\\", "", code(test.with_changes(lpar=[], rpar=[])))
    return re.fullmatch(rf"{link}({word}{link})*", text) is not None
