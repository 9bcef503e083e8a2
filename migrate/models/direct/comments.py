"""Rescues the comments of code that a pass removes."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import Any

import libcst as cst


def comments_in(node: cst.CSTNode) -> Iterator[cst.Comment]:
    # By fields, since libcst's `children` costs ten times as much.
    stack: list[Any] = [node]
    while stack:
        if isinstance(item := stack.pop(), cst.Comment):
            yield item
        elif isinstance(item, (list, tuple)):
            stack += reversed(item)
        elif isinstance(item, cst.CSTNode):
            stack += (getattr(item, name) for name in _fields(type(item)))


@cache
def _fields(kind: Any) -> tuple[str, ...]:
    """Last first. The lines above a statement come before all else in it."""
    names = [field.name for field in dataclasses.fields(kind)]
    return tuple(sorted(names, key=lambda name: name != "leading_lines")[::-1])


def lost_comments(
    before: Iterable[cst.CSTNode], after: Sequence[cst.CSTNode]
) -> list[cst.EmptyLine]:
    """The comments of `before` that `after` lacks, each as a line of its own."""
    comments = [comment for node in before for comment in comments_in(node)]
    kept = [comment.value for node in after if comments for comment in comments_in(node)]
    lost = []
    for comment in comments:
        if comment.value in kept:
            kept.remove(comment.value)
        else:
            lost.append(cst.EmptyLine(comment=comment))
    return lost
