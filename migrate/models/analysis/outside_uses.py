"""What the rest of a project does with some model classes and their instances."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain

from migrate.models.analysis.models import Models
from migrate.source.classes import Class
from migrate.source.file import Source
from migrate.source.scopes import Reference, dotted

_MODEL_LIKE = re.compile(r"(model|module|net|network)s?(_?\d*)$", re.IGNORECASE)
_BY_NAME = {("getattr",), ("hasattr",), ("setattr",)}


class OutsideUses:
    def __init__(self, models: Models, hierarchy: Sequence[Class]) -> None:
        self.models, self.hierarchy = models, hierarchy

    @cached_property
    def constructions(self) -> list[tuple[Source, Reference]]:
        """The calls that build one of the classes by name."""
        project, found = self.models.project, []
        users = (project.importers(c.source, c.qualname.partition(".")[0]) for c in self.hierarchy)
        for source in dict.fromkeys(chain((cls.source for cls in self.hierarchy), *users)):
            for reference in source.references:
                if reference.call and reference.parts[0] != "self":
                    symbol = project.resolve_reference(source, reference)
                    built = self.models.graph.class_of(symbol)
                    if built and built in self.hierarchy and not _is_member_of(reference, built):
                        found.append((source, reference))
        return found

    @cached_property
    def host(self) -> Class | None:
        """A model that has one of the classes as a part."""
        hosts = (self.models.model_at(source, use.line) for source, use in self.constructions)
        return next(filter(None, hosts), None)

    def use_of(self, attribute: str) -> str | None:
        """Where `something.attribute` may mean a member of one of the models."""
        for source, _ in self.constructions:
            for use in _uses(source).get(attribute, ()):
                return f"{source.path.name}:{use.line}"
        return _use_on_a_model(self.models, attribute)


@dataclass(frozen=True)
class _Use:
    line: int
    #: The name of what the attribute is taken from.
    holder: str
    #: As in `self.encoder._features`, whatever the member is called.
    is_on_a_member: bool


@lru_cache(maxsize=1024)
def _use_on_a_model(models: Models, attribute: str) -> str | None:
    hint = re.compile(rf"(?i:model|module|net|self\.).*\s*[.\"']{attribute}\b")
    for source in models.project.mentioning(attribute):
        for use in _uses(source).get(attribute, ()) if hint.search(source.text) else ():
            in_a_model = use.is_on_a_member and models.model_at(source, use.line)
            if in_a_model or _MODEL_LIKE.search(use.holder):
                return f"{source.path.name}:{use.line}"
    return None


@lru_cache(maxsize=1024)
def _uses(source: Source) -> dict[str, list[_Use]]:
    """By attribute, where it is taken from anything but `self`, also through `getattr`."""
    found: dict[str, list[_Use]] = {}
    called = set()
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Call):
            called.add(node.func)
            if dotted(node.func) not in _BY_NAME or len(node.args) < 2:
                continue
            holder, attribute = node.args[0], getattr(node.args[1], "value", None)
        elif isinstance(node, ast.Attribute):
            holder, attribute = node.value, node.attr
        else:
            continue
        if dotted(holder) == ("self",) or not isinstance(attribute, str):
            continue
        holder = holder.func if isinstance(holder, ast.Call) else holder
        holder = holder.value if isinstance(holder, ast.Subscript) else holder
        name = getattr(holder, "attr", None) or getattr(holder, "id", "")
        is_on_a_member = (dotted(holder) or ())[:-1] == ("self",) and node not in called
        if name != "super":
            found.setdefault(attribute, []).append(_Use(node.lineno, name, is_on_a_member))
    return found


def _is_member_of(reference: Reference, cls: Class) -> bool:
    """As in `Parent.forward(self)`, which resolves to the class too."""
    return reference.parts[-1] != cls.name and cls.name in reference.parts
