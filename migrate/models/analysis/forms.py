"""Which form a ported class is in."""

from __future__ import annotations

from migrate.models.analysis.old_stack import RUNTIME
from migrate.source.classes import Class, attributes_of_self

#: An RLModule method -> what it calls in the general form, the attribute that may state its form,
#: and the legacy methods behind it.
_HALVES = {
    "setup": ("run_init", "setup_form", ("__init__",)),
    "_forward": ("run_forward", "forward_form", ("forward", "forward_rnn", "value_function")),
}


def direct_owner(cls: Class, name: str) -> Class | None:
    """The nearest class that does the work of `name` itself."""
    ported = (c for c in cls.ancestry if any(x.startswith(RUNTIME) for x in c.externals))
    owners = [owner for owner in ported if name in owner.methods]
    call, attribute, _ = _HALVES[name]
    stated = (b.value for c in cls.ancestry for b in c.scope.bindings.get(attribute, [])[::-1])
    form = getattr(next(stated, None), "value", None)
    used = {node.attr for owner in owners for node in attributes_of_self(owner.methods[name])}
    is_direct = form == "direct" or (form != "general" and call not in used)
    return owners[0] if owners and is_direct else None


def is_part(cls: Class) -> bool:
    """Whether it was ported with no methods for RLlib, as only other models build it."""
    return not any(map(cls.find_method, _HALVES))


def form_of(cls: Class) -> str:
    if is_part(cls):
        return "direct"
    has_old = [any(map(cls.find_method, old)) for *_, old in _HALVES.values()]
    is_direct = [direct_owner(cls, name) is not None for name in _HALVES]
    if not any(is_direct):
        return "general"
    is_left = any(old and not new for old, new in zip(has_old, is_direct, strict=True))
    return "mixed" if is_left else "direct"


def ignored_method(cls: Class) -> tuple[str, Class] | None:
    """A legacy method of `cls` that an ancestor in the direct form would never call."""
    for name, (*_, old) in _HALVES.items():
        owner = direct_owner(cls, name)
        if owner and owner is not cls:
            is_helper = "forward_rnn" in owner.methods  # `_forward` still calls it.
            own = (x for x in old if x in cls.methods and not (is_helper and x == "forward_rnn"))
            if ignored := next(own, None):
                return ignored, owner
    return None
