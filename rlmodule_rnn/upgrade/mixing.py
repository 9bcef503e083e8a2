"""Gives single objects old members, where patching their class would reach the whole process."""

from __future__ import annotations

from functools import cache
from typing import Any


@cache
def mixed(mixin: type, base: type, behind: bool = False) -> Any:
    """`base` with `mixin` in front, under its own name. Cloudpickle holds it as these two.

    An object can change to the class for certain only if the mixin stands `behind`.
    """
    if issubclass(base, mixin):
        return base
    return type(
        base.__name__, (base, mixin) if behind else (mixin, base), {"__module__": mixin.__module__}
    )


def no_member(owner: str, name: str, new_way: str) -> AttributeError:
    return AttributeError(f"The old `{owner}.{name}` is not available on the new stack. {new_way}")
