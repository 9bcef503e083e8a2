"""Adds behaviour to a class of RLlib's or the user's, which patching would change for everyone."""

from __future__ import annotations

from typing import Any

_made: dict[tuple[type, type], type] = {}


def mixed(mixin: type, base: type, behind: bool = False) -> Any:
    """`base` with `mixin` in front, under its own name. Cloudpickle holds it as these two.

    An object can change to the class for certain only if the mixin stands `behind`.
    """
    if issubclass(base, mixin):
        return base
    bases = (base, mixin) if behind else (mixin, base)
    if bases not in _made:
        _made[bases] = type(base.__name__, bases, {"__module__": mixin.__module__})
    return _made[bases]
