"""What the rest of a project does with some model classes and their instances."""

from __future__ import annotations

import ast
import re
from collections.abc import Sequence
from functools import cached_property, lru_cache
from itertools import chain

from migrate.analysis.models import Models
from migrate.project.classes import Class
from migrate.project.index import Project
from migrate.project.scopes import Reference, dotted, spans
from migrate.project.source import Source

_MODEL_LIKE = re.compile(r"(model|module|net|network)s?(_?\d*)$", re.IGNORECASE)


class OutsideUses:
    def __init__(self, models: Models, family: Sequence[Class]) -> None:
        self.models, self.family = models, family

    @cached_property
    def constructions(self) -> list[tuple[Source, Reference]]:
        """The calls that build one of the classes by name."""
        project, found = self.models.project, []
        users = (project.importers(c.source, c.qualname.partition(".")[0]) for c in self.family)
        for source in dict.fromkeys(chain((cls.source for cls in self.family), *users)):
            for reference in project.references(source):
                if reference.call and reference.parts[0] != "self":
                    symbol = project.resolve_reference(source, reference)
                    built = self.models.graph.class_of(symbol)
                    if built and built in self.family and not _is_member_of(reference, built):
                        found.append((source, reference))
        return found

    @cached_property
    def host(self) -> Class | None:
        """A model that has one of the classes as a part."""
        for source, reference in self.constructions:
            for cls in self.models.by_class:
                if cls.source is source and spans(cls.node, reference.line):
                    return cls
        return None

    def use_of(self, attribute: str) -> str | None:
        """Where `something.attribute` may mean a member of one of the models."""
        for source, _ in self.constructions:
            for line, _ in _holders(source).get(attribute, ()):
                return f"{source.path.name}:{line}"
        return _use_on_a_model(self.models.project, attribute)


@lru_cache(maxsize=1024)
def _use_on_a_model(project: Project, attribute: str) -> str | None:
    hint = re.compile(rf"(?i:model|module|net).*\s*\.{attribute}\b")
    for source in filter(None, map(project.source, project.mentions.of(attribute))):
        if f".{attribute}" in source.text and hint.search(source.text):
            for line, holder in _holders(source).get(attribute, ()):
                if _MODEL_LIKE.search(holder):
                    return f"{source.path.name}:{line}"
    return None


@lru_cache(maxsize=1024)
def _holders(source: Source) -> dict[str, list[tuple[int, str]]]:
    """Attribute -> each line that takes it from something but `self`, and that thing's name."""
    found: dict[str, list[tuple[int, str]]] = {}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Attribute) and dotted(node.value) != ("self",):
            holder = node.value.func if isinstance(node.value, ast.Call) else node.value
            holder = holder.value if isinstance(holder, ast.Subscript) else holder
            name = getattr(holder, "attr", None) or getattr(holder, "id", "")
            if name != "super":
                found.setdefault(node.attr, []).append((node.lineno, name))
    return found


def _is_member_of(reference: Reference, cls: Class) -> bool:
    """As in `Parent.forward(self)`, which resolves to the class too."""
    return reference.parts[-1] != cls.name and cls.name in reference.parts
