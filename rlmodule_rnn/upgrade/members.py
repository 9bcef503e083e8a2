"""Ways to give an object of the new stack the members of an old one."""

from __future__ import annotations

from typing import Any


def view_as(cls: type, target: object) -> Any:
    """`target` under another class: both objects have the same `__dict__`."""
    view: object = object.__new__(cls)
    object.__setattr__(view, "__dict__", vars(target))
    return view


def no_member(owner: str, name: str, new_way: str) -> AttributeError:
    return AttributeError(f"The old `{owner}.{name}` is not available on the new stack. {new_way}")


def member_of(new: object, owner: str, name: str, new_way: str) -> Any:
    """For the `__getattr__` of an old `owner`, behind whose members are those of `new`."""
    if hasattr(new, name) and not name.startswith("__"):
        return getattr(new, name)
    raise no_member(owner, name, new_way)
