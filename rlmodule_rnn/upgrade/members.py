"""The error for an old member that cannot be given."""

from __future__ import annotations


def no_member(owner: str, name: str, new_way: str) -> AttributeError:
    return AttributeError(f"The old `{owner}.{name}` is not available on the new stack. {new_way}")
