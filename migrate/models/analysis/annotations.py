"""Finds the names that only annotate."""

from __future__ import annotations

import ast
from functools import lru_cache

from migrate.source.file import Source


@lru_cache(maxsize=64)
def in_annotations(source: Source) -> frozenset[ast.AST]:
    """The nodes for which `Any` can stand, which leaves out the `X` of `X[int]`."""
    roots = (
        getattr(node, field, None)
        for node in ast.walk(source.tree)
        for field in ("annotation", "returns")
    )
    nodes = [node for root in roots if root for node in ast.walk(root)]
    return frozenset(nodes) - {node.value for node in nodes if isinstance(node, ast.Subscript)}
