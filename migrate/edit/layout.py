"""Breaks the lines of new code."""

from __future__ import annotations

from collections.abc import Sequence

LINE_LENGTH = 88


def fits(code: str, column: int) -> bool:
    return "\n" not in code and column + len(code) <= LINE_LENGTH


def one_per_line(opening: str, items: Sequence[str], closing: str, indent: str) -> str:
    return "\n".join([opening, *(f"{indent}{item}," for item in items), closing])


def bracketed(opening: str, items: Sequence[str], closing: str, column: int, indent: str) -> str:
    """On one line if that fits after `column`, and else one item a line."""
    flat = f"{opening}{', '.join(items)}{closing}"
    return flat if fits(flat, column) else one_per_line(opening, items, closing, indent)
