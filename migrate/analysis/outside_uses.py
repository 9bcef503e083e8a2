"""What the rest of a project does with some model classes and their instances."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache

from migrate.analysis.models import Models
from migrate.project.classes import Class
from migrate.project.scopes import Reference, dotted, spans
from migrate.project.source import Source

_MODEL_LIKE = re.compile(r"(model|module|net|network)s?(_?\d*)$", re.IGNORECASE)


class OutsideUses:
    def __init__(self, models: Models, family: Sequence[Class]) -> None:
        self.models, self.family = models, family

    def _sources_with(self, text: str) -> Iterator[Source]:
        sources = self.models.project.sources(neighbours=True)
        return (source for source in sources if text in source.text)

    @cached_property
    def constructions(self) -> list[tuple[Source, Reference]]:
        """The calls that build one of the classes by name."""
        project, found = self.models.project, []
        names = {cls.name for cls in self.family}
        for source in dict.fromkeys(s for name in names for s in self._sources_with(name)):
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
        builders = {source for source, _ in self.constructions}
        for source in self._sources_with(f".{attribute}"):
            for node in _attributes(source).get(attribute, ()):
                holder = node.value.func if isinstance(node.value, ast.Call) else node.value
                holder = holder.value if isinstance(holder, ast.Subscript) else holder
                name = getattr(holder, "attr", None) or getattr(holder, "id", "")
                is_own = dotted(node.value) == ("self",) or name == "super"
                if not is_own and (source in builders or _MODEL_LIKE.search(name)):
                    return f"{source.path.name}:{node.lineno}"
        return None


@lru_cache(maxsize=1024)
def _attributes(source: Source) -> dict[str, list[ast.Attribute]]:
    found: dict[str, list[ast.Attribute]] = {}
    for node in ast.walk(source.tree):
        if isinstance(node, ast.Attribute):
            found.setdefault(node.attr, []).append(node)
    return found


def _is_member_of(reference: Reference, cls: Class) -> bool:
    """As in `Parent.forward(self)`, which resolves to the class too."""
    return reference.parts[-1] != cls.name and cls.name in reference.parts
