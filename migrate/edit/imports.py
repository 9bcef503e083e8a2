"""Plans which imports a file gains and loses, and how new code spells what it imports."""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection
from dataclasses import dataclass

from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.scopes import Binding, spans


@dataclass(frozen=True, order=True)
class Import:
    module: str
    #: Empty for `import module`.
    name: str
    alias: str

    def __str__(self) -> str:
        return self.name if self.alias == self.name else f"{self.name} as {self.alias}"


def _marked(name: str) -> str:
    return f"{name}_" if name[0].isupper() else f"rllib_{name}"


class ImportPlan:
    def __init__(self, project: Project, source: Source) -> None:
        self.project, self.source = project, source
        self.added: set[Import] = set()
        self.dropped: set[Binding] = set()
        #: New imports go before the first top-level statement that starts on this line or later.
        self.insert_at = 0

    def name_for(
        self,
        module: str,
        name: str,
        line: int,
        homes: tuple[str, ...] = (),
        respell: Callable[[str], str] = _marked,
        taken: Collection[str] = (),
    ) -> str:
        """What to write on `line` for `name` from `module`, which is imported if need be.

        An import of that name from one of `homes`, or else from the same package, serves too.
        """
        homes, local = homes or (module.partition(".")[0],), name
        while True:
            bindings = [b for b in self.source.bindings_of(local) if b not in self.dropped]
            meanings = [self.project.imported_name(self.source, b) for b in bindings]
            if local not in taken and all(
                other.startswith(homes) and other.endswith(f".{name}") for other in meanings
            ):
                break
            local = respell(local)
        if not any(self._is_there(binding, line) for binding in bindings):
            self.added.add(Import(module, name, local))
        return local

    def module_name(self, module: str, line: int) -> str:
        if not any(b.alias and b.line < line for b in self.source.scope.bindings.get(module, ())):
            self.added.add(Import(module, "", module))
        return module

    def _is_there(self, binding: Binding, line: int) -> bool:
        """An import under `if TYPE_CHECKING:` is not."""
        around = next(node for node in self.source.tree.body if spans(node, binding.line))
        has_run = not binding.conditional or isinstance(around, ast.Try) or spans(around, line)
        return binding.scope is self.source.scope and binding.line < line and has_run

    def drop_unused(self, names: Collection[str], is_ours: Callable[[Binding], object]) -> None:
        """The imports of `names`, which the edits have left without a use in this file."""
        for binding in self.source.imports:
            if binding.name in names and is_ours(binding):
                if not self.project.is_exported(self.source, binding):
                    self.dropped.add(binding)

    def insert_before(self, first_use: int | None, beside_ray: bool = True) -> None:
        """After the last import that precedes that line, and one of Ray's if there is any."""
        tree = self.source.tree
        body = [n for n in tree.body if first_use is None or (n.end_lineno or 0) < first_use]
        imports = [node for node in body if isinstance(node, (ast.Import, ast.ImportFrom))]
        modules = ((getattr(n, "module", None) or n.names[0].name, n) for n in imports)
        of_ray = [node for module, node in modules if beside_ray and module.startswith("ray")]
        docstring = body[:1] if ast.get_docstring(tree) is not None else []
        ends = ((node.end_lineno or 0) + 1 for node in of_ray or imports or docstring)
        self.insert_at = max(ends, default=0)
