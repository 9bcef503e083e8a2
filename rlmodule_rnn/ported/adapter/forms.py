"""Tells the two forms of a port apart. A class may have each half in either form.

In the general form `setup` and `_forward` hand over to the legacy `__init__` and `forward`. In the
direct form they do the work themselves.
"""

from __future__ import annotations

import inspect


def has_direct_setup(cls: type) -> bool:
    return _is_direct(cls, "setup", "run_init", ("__init__",))


def has_direct_forward(cls: type) -> bool:
    return _is_direct(cls, "_forward", "run_forward", ("forward", "forward_rnn", "value_function"))


def _is_direct(cls: type, method: str, handover: str, legacy_methods: tuple[str, ...]) -> bool:
    own = [base for base in cls.__mro__[: _base_position(cls)] if method in vars(base)]
    bodies = (getattr(inspect.unwrap(vars(base)[method]), "__code__", None) for base in own)
    if not own or any(body and handover in body.co_names for body in bodies):
        return False
    for heir in cls.__mro__[: cls.__mro__.index(own[0])]:
        if ignored := next((name for name in legacy_methods if name in vars(heir)), None):
            raise TypeError(
                f"{heir.__name__}.{ignored} would never be called: {own[0].__name__} does that "
                f"work in `{method}`. Override `{method}` instead, or run `migrate undo` and then "
                "migrate both classes together."
            )
    return True


def _base_position(cls: type) -> int:
    """Where PortedModule stands among the ancestors."""
    return max(i for i, base in enumerate(cls.__mro__) if "run_init" in vars(base))
