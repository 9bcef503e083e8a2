"""Rescues the comments of code that a pass removes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import libcst as cst


def comments_in(node: cst.CSTNode) -> Iterator[cst.Comment]:
    if isinstance(node, cst.Comment):
        yield node
    for child in node.children:
        yield from comments_in(child)


def lost_comments(
    before: Iterable[cst.CSTNode], after: Sequence[cst.CSTNode]
) -> list[cst.EmptyLine]:
    """The comments of `before` that `after` lacks, each as a line of its own."""
    kept = [comment.value for node in after for comment in comments_in(node)]
    lost = []
    for comment in (comment for node in before for comment in comments_in(node)):
        if comment.value in kept:
            kept.remove(comment.value)
        else:
            lost.append(cst.EmptyLine(comment=comment))
    return lost
