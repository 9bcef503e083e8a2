"""Follows a name through imports, aliases and re-exports, without running anything."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

from migrate.codes import Finding
from migrate.source import installed
from migrate.source.collect import grouped
from migrate.source.file import Source, UnreadableSource, read_source
from migrate.source.mentions import Mentions
from migrate.source.scopes import Binding, Reference, Scope, dotted, spans

# A folder of the project may well be called `torch`; `import torch` does not mean it.
_NEVER_LOCAL = {"gym", "gymnasium", "numpy", "ray", "rlmodule_rnn", "tensorflow", "torch"}
_FRAMEWORK_IMPORTERS = {
    "try_import_torch": ("torch", "torch.nn"),
    "try_import_tf": ("tensorflow.compat.v1", "tensorflow", "tensorflow.version"),
}


@dataclass(frozen=True)
class Symbol:
    """What a name stands for: something external, a project's module, or a binding in one."""

    external: str = ""
    module: Path | None = None
    source: Source | None = None
    binding: Binding | None = None
    #: The imports and aliases on the way, nearest first.
    via: tuple[Binding, ...] = ()


class Project:
    """The files to migrate, and on demand the ones around them that they import."""

    def __init__(
        self,
        files: Iterable[Path],
        neighbours: Iterable[Path] = (),
        contents: Mapping[Path, bytes] | None = None,
    ) -> None:
        self.files = dict.fromkeys(files)
        #: The rest of the package: read, never written.
        self.neighbours = [path for path in neighbours if path not in self.files]
        self.problems: dict[Path, Finding] = {}
        self._contents = dict(contents or {})
        self._sources: dict[Path, Source | None] = {}
        self._modules: dict[tuple[Path, str], Path | None] = {}
        self._mentions = Mentions()
        self._module_file = cache(module_file)
        self._symbols: dict[tuple[object, ...], Symbol] = {}
        #: Within one look-up, the files whose star imports are being searched, or were in vain.
        self._dead_ends: set[tuple[Source, tuple[str, ...]]] = set()

    def with_contents(self, contents: Mapping[Path, bytes]) -> Project:
        """The same project, as if these files had been written."""
        changed = Project(self.files, self.neighbours, {**self._contents, **contents})
        changed._sources = {p: s for p, s in self._sources.items() if p not in contents}
        changed.problems = {p: f for p, f in self.problems.items() if p not in contents}
        changed._modules, changed._mentions = self._modules, self._mentions
        changed._module_file = self._module_file
        return changed

    def source(self, path: Path) -> Source | None:
        if path not in self._sources:
            try:
                self._sources[path] = read_source(path, self._contents.get(path))
            except UnreadableSource as error:
                self._sources[path] = None
                self.problems[path] = error.finding
        return self._sources[path]

    def __getitem__(self, path: Path) -> Source:
        """For a file that is known to be readable."""
        source = self.source(path)
        assert source is not None
        return source

    def sources(self, neighbours: bool = False) -> Iterator[Source]:
        paths = [*self.files, *self.neighbours] if neighbours else self.files
        return filter(None, map(self.source, paths))

    @cached_property
    def mentions(self) -> Mentions:
        self._mentions.add(self.sources(neighbours=True))
        return self._mentions

    def mentioning(self, *words: str) -> list[Source]:
        paths = dict.fromkeys(path for word in words for path in self.mentions.of(word))
        return list(filter(None, map(self.source, paths)))

    def symbols_in(self, source: Source, node: ast.AST) -> Iterator[tuple[Reference, Symbol]]:
        """What each name in a statement stands for."""
        inside = (reference for reference in source.references if spans(node, reference.line))
        return ((reference, self.resolve_reference(source, reference)) for reference in inside)

    def importers(self, source: Source, name: str) -> list[Source]:
        """The other files that may import `name` from `source`."""
        found: dict[Source, None] = {}
        queue = [(source, name)]
        for origin, word in queue:
            for user in filter(None, map(self.source, self.mentions.importers(origin.path, word))):
                found[user] = None
                # It may pass the name on under another one.
                aliases = re.findall(rf"\b{re.escape(word)}\s+as\s+(\w+)", user.text)
                queue += [(user, alias) for alias in aliases if (user, alias) not in queue]
        return [user for user in found if user is not source]

    def users_of(self, source: Source, binding: Binding) -> list[Source]:
        """The other files that may get a name through `binding`."""
        return self.importers(source, binding.name) if binding.scope is source.scope else []

    def is_exported(self, source: Source, binding: Binding) -> bool:
        quoted = (f'"{binding.name}"', f"'{binding.name}'")  # In `__all__` or an annotation.
        is_quoted = binding.name != "*" and any(text in source.text for text in quoted)
        constants = (x.value for x in ast.walk(source.tree) if isinstance(x, ast.Constant))
        if source.path.name == "__init__.py" or (is_quoted and binding.name in constants):
            return binding.scope is source.scope
        return any(
            binding in self.resolve_binding(user, other).via
            for user in self.users_of(source, binding)
            for other in user.imports
        )

    def imported_name(self, source: Source, binding: Binding) -> str:
        """The external name that an import loads: for `import a.b`, that is `a.b` and not `a`."""
        external = self.resolve_binding(source, binding).external
        is_plain = external and isinstance(binding.statement, ast.Import)
        return binding.imported if is_plain else external

    def resolve(
        self, source: Source, scope: Scope, parts: tuple[str, ...], line: int | None = None
    ) -> Symbol:
        if (key := (scope, parts, line)) not in self._symbols:
            self._dead_ends.clear()
            self._symbols[key] = self._resolve(source, scope, parts, line, frozenset())
        return self._symbols[key]

    def resolve_reference(
        self, source: Source, use: Reference, length: int | None = None
    ) -> Symbol:
        """Or only its first `length` parts."""
        return self.resolve(source, use.scope, use.parts[:length], use.line)

    def resolve_binding(self, source: Source, binding: Binding) -> Symbol:
        self._dead_ends.clear()
        return self._follow(source, binding, (), frozenset())

    def _resolve(
        self,
        source: Source,
        scope: Scope,
        parts: tuple[str, ...],
        line: int | None,
        seen: frozenset[Binding],
    ) -> Symbol:
        bindings = [b for b in scope.lookup(parts[0], line) if b not in seen]
        if bindings:
            options = [self._follow(source, binding, parts[1:], seen) for binding in bindings]
            return max(options, key=_preference)
        # Or files that import each other with stars would be searched once for each way to them.
        if (source, parts) in self._dead_ends:
            return Symbol()
        self._dead_ends.add((source, parts))
        for star in reversed(source.scope.bindings.get("*", [])):
            if star not in seen:
                found = self._follow(source, star, parts, seen)
                exported = found.external.startswith("ray.") and installed.exists(found.external)
                if found.binding or found.module or exported or len(found.via) > 1:
                    self._dead_ends.remove((source, parts))
                    return found
        return Symbol()

    def _follow(
        self, source: Source, binding: Binding, rest: tuple[str, ...], seen: frozenset[Binding]
    ) -> Symbol:
        seen |= {binding}
        if binding.alias:
            found = self._imported(source, binding, rest, seen)
        elif binding.value and (parts := dotted(binding.value)):
            found = self._resolve(source, binding.scope, parts + rest, binding.line, seen)
        elif framework := _framework_of(binding):
            found = Symbol(external=".".join((framework, *rest)))
        else:
            inner = binding.scope.children.get(binding.statement)
            if rest and inner and isinstance(inner.node, ast.ClassDef):
                member = inner.bindings.get(rest[0], [binding])[-1]
                if isinstance(member.statement, ast.ClassDef) and member not in seen:
                    return self._follow(source, member, rest[1:], seen)
            return Symbol(source=source, binding=binding)
        return replace(found, via=(binding, *found.via))

    def _imported(
        self, source: Source, binding: Binding, rest: tuple[str, ...], seen: frozenset[Binding]
    ) -> Symbol:
        statement, alias = binding.statement, binding.alias
        assert alias is not None
        if isinstance(statement, ast.ImportFrom):
            name = statement.module or ""
            rest = rest if alias.name == "*" else (alias.name, *rest)
            module = self.find_module(source.path, name, statement.level)
            if module is None and statement.level:
                return Symbol()
        else:
            name, module = alias.name, self.find_module(source.path, alias.name)
            if not alias.asname and "." in name:
                module = module and module.parents[name.count(".") - 1]
                name = binding.name
        if module is None:
            return Symbol(external=".".join((name, *rest)))
        for i, part in enumerate(rest):
            file = self._module_file(module)
            if file and (inner := self.source(file)):
                found = self._resolve(inner, inner.scope, rest[i:], None, seen)
                if found.binding or found.module or found.external:
                    return found
            module = module / part
            if not self._is_module(module):
                return Symbol()
        return Symbol(module=module)

    def find_module(self, importer: Path, name: str, level: int = 0) -> Path | None:
        """A module's path without `.py`, or None if it is not of this project."""
        parts = name.split(".") if name else []
        if level:
            if level > len(importer.parents):
                return None
            module = importer.parents[level - 1].joinpath(*parts)
            return module if self._is_module(module) else None
        if parts[0] in _NEVER_LOCAL:
            return None
        key = (importer.parent, name)
        if key not in self._modules:
            self._modules[key] = self._search(importer, parts)
        return self._modules[key]

    def _is_module(self, module: Path) -> bool:
        return self._module_file(module) is not None or os.path.isdir(module)

    def _search(self, importer: Path, parts: list[str]) -> Path | None:
        # Any folder above the file may be on sys.path; a package is the less likely.
        roots = sorted(importer.parents, key=lambda root: (root / "__init__.py").exists())
        candidates = [root.joinpath(*parts) for root in roots]
        files = [module for module in candidates if self._module_file(module)]
        if parts[0] in sys.stdlib_module_names:
            return next((m for m in files if self._module_file(m) in self.files), None)
        if files:
            return max(files, key=lambda module: self._module_file(module) in self.files)
        # A `src` layout, or a script that edits sys.path.
        inside = [
            m for m in self._by_name.get(parts[-1], []) if m.parts[-len(parts) :] == tuple(parts)
        ]
        if len(inside) == 1:
            return inside[0]
        return next((m for m in candidates if m in self._by_name.get(parts[-1], [])), None)

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        modules = {path.with_suffix("") for path in self.files}
        modules |= {folder for path in self.files for folder in path.parents}
        return grouped((module.name, module) for module in modules)

    def imported_files(self, source: Source) -> set[Path]:
        """The user's files, in PATH or not, that run when `source` runs its imports."""
        modules = [source.path.parent]
        for binding in source.imports:
            if isinstance(node := binding.statement, ast.ImportFrom):
                module = self.find_module(source.path, node.module or "", node.level)
                modules += [module, module / binding.imported] if module else []
            elif module := self.find_module(source.path, binding.imported):
                modules.append(module)
        files = set(map(self._module_file, modules))
        files |= {folder / "__init__.py" for module in modules for folder in module.parents}
        return {path for path in files if path and os.path.isfile(path)}


def module_file(module: Path) -> Path | None:
    plain = module.parent / f"{module.name}.py"
    for file, named in ((module / "__init__.py", module), (plain, plain)):
        if os.path.isfile(file) and _is_spelled_so(named):
            return Path(os.path.realpath(file))
    return None


def _is_spelled_so(path: Path) -> bool:
    """Python's imports heed the case of a name, also where the file system does not."""
    other = path.parent / path.name.swapcase()
    return (
        other.name == path.name or not os.path.exists(other) or path.name in os.listdir(path.parent)
    )


def _framework_of(binding: Binding) -> str | None:
    """What `torch, nn = try_import_torch()` binds."""
    node = binding.statement
    if not (isinstance(node, ast.Assign) and isinstance(node.value, ast.Call)):
        return None
    modules = _FRAMEWORK_IMPORTERS.get((dotted(node.value.func) or ("",))[-1], ())
    targets = getattr(node.targets[0], "elts", node.targets)
    return dict(zip((dotted(t) for t in targets), modules, strict=False)).get((binding.name,))


def _preference(symbol: Symbol) -> tuple[bool, bool]:
    """Among `try`/`except` or `if`/`else` alternatives, a real import wins, and then torch's."""
    defined = symbol.binding is not None and isinstance(symbol.binding.statement, ast.ClassDef)
    return bool(symbol.external or symbol.module or defined), ".tf." not in symbol.external
