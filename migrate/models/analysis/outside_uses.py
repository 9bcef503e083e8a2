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
    def _references(self) -> list[tuple[Source, Reference]]:
        """Those that name one of the classes."""
        project, found = self.models.project, []
        users = (project.importers(c.source, c.qualname.partition(".")[0]) for c in self.hierarchy)
        for source in dict.fromkeys(chain((cls.source for cls in self.hierarchy), *users)):
            for reference in (r for r in source.references if r.parts[0] != "self"):
                built = self.models.graph.class_of(project.resolve_reference(source, reference))
                if built and built in self.hierarchy and not _is_member_of(reference, built):
                    found.append((source, reference))
        return found

    @cached_property
    def constructions(self) -> list[tuple[Source, Reference]]:
        """The calls that build one of the classes by name."""
        return [(source, use) for source, use in self._references if use.call]

    @property
    def are_only_parts(self) -> bool:
        """Whether other models build the classes, and no other code names them but to do so."""
        places = [(self.models.model_at(source, use.line), use) for source, use in self._references]
        hosts = [host for host, use in places if use.call and host and host not in self.hierarchy]
        leaves = (cls for cls in self.hierarchy if not cls.children)
        built = {use.parts[-1] for host, use in places if host in hosts}
        is_named = any(not (host or use.call) for host, use in places)
        return not is_named and bool(hosts) and len(built) >= len(list(leaves))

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
