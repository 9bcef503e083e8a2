"""What an expression may stand for. Nothing is run: these are descriptions of values."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import Any, TypeVar

from migrate.codes import Finding
from migrate.source.collect import reachable
from migrate.source.file import Source

#: The possible values of an expression, in the order of the code.
Values = tuple[Any, ...]
#: The blocks that are being traced and might not run, outermost first.
Branches = tuple[object, ...]
T = TypeVar("T")

MAX_VALUES = 40


@dataclass(eq=False, slots=True)
class Constant:
    value: Any
    source: Source | None = None
    node: ast.AST | None = None


@dataclass(frozen=True, slots=True)
class External:
    """A name from outside the project."""

    name: str


@dataclass(frozen=True, slots=True)
class Module:
    path: Path


@dataclass(frozen=True, slots=True)
class LazyImport:
    """An import that is looked up when its name is first used."""

    module: str
    level: int
    attribute: str | None


@dataclass(eq=False, slots=True)
class Frame:
    source: Source
    parent: Frame | None = None
    names: dict[str, Values] = field(default_factory=dict)
    stars: list[LazyImport] = field(default_factory=list)
    function: TracedFunction | None = None
    returns: list[tuple[ast.expr, Values]] = field(default_factory=list)
    globals: set[str] = field(default_factory=set)


@dataclass(eq=False, slots=True)
class TracedFunction:
    frame: Frame
    node: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    owner: TracedClass | None = None
    receiver: Any = None

    @property
    def name(self) -> str:
        return getattr(self.node, "name", "<lambda>")

    @property
    def source(self) -> Source:
        return self.frame.source

    @property
    def last_value(self) -> ast.AST | None:
        """What it returns at its end."""
        body = self.node.body
        return getattr(body[-1], "value", None) if isinstance(body, list) else body


@dataclass(eq=False, slots=True)
class TracedClass:
    frame: Frame
    node: ast.ClassDef
    bases: Values
    attributes: dict[str, Values] = field(default_factory=dict)
    instance: Any = None

    def lineage(self) -> Iterator[Any]:
        yield self
        for base in self.bases:
            yield from base.lineage() if isinstance(base, TracedClass) else [base]

    @property
    def source(self) -> Source:
        return self.frame.source

    def member(self, name: str, skip: int = 0) -> Values:
        classes = only(TracedClass, list(self.lineage())[skip:])
        return next((c.attributes[name] for c in classes if name in c.attributes), ())


@dataclass(eq=False, slots=True)
class Instance:
    cls: TracedClass
    attributes: dict[str, Values] = field(default_factory=dict)


@dataclass(eq=False, slots=True)
class Items:
    """A list, tuple or set, or a `PolicySpec` as its four fields."""

    slots: list[Values]
    source: Source | None = None
    nodes: list[ast.expr | None] = field(default_factory=list)
    #: Whether `slots` are all of the items, in order.
    exact: bool = True


@dataclass(eq=False, slots=True)
class Search:
    """One of Tune's search spaces."""

    choices: Values


@dataclass(frozen=True, slots=True)
class KeyOf:
    table: Table


@dataclass(frozen=True, slots=True)
class Result:
    """What `train()` returned, or a part of it."""

    path: tuple[str, ...] = ()
    #: Keys are whole paths, as in a data frame.
    flat: bool = False
    #: From `evaluate()`, which no longer puts its results under "evaluation".
    evaluated: bool = False
    #: Only the name of a method or an attribute says that it is RLlib's.
    guessed: bool = False


class Kind(Enum):
    DICT = auto()
    CONFIG = auto()  #: An AlgorithmConfig.
    SPEC = auto()  #: An RLModuleSpec, with its keywords as entries.
    ALGORITHM = auto()
    UNKNOWN = auto()


class Form(Enum):
    ITEM = auto()  #: `{"key": value}`
    KEYWORD = auto()  #: `dict(key=value)`
    BUILDER = auto()  #: `config.training(key=value)`
    STORE = auto()  #: `config["key"] = value` or `config.key = value`
    OTHER_WRITE = auto()  #: A write that cannot be edited on its own.
    READ = auto()


@dataclass(eq=False, slots=True)
class Entry:
    """One place in the code that sets or reads a key of a table."""

    table: Table
    key: str
    form: Form
    source: Source
    #: The string, keyword or attribute that spells the key, if one does.
    key_node: ast.AST | None
    #: The dict, call or statement around it; for a read, the expression.
    holder: ast.AST
    value_node: ast.expr | None = None
    values: Values = ()
    branches: Branches = ()
    order: int = 0

    @property
    def line(self) -> int:
        node: Any = self.key_node or self.value_node or self.holder
        return (isinstance(node, ast.Attribute) and node.end_lineno) or node.lineno

    def finding(self, code: str, message: str) -> Finding:
        return Finding(self.source.path, self.line, code, message)


@dataclass(eq=False, slots=True)
class Table:
    """Anything with keys or attributes, which includes whatever is not known."""

    kind: Kind = Kind.UNKNOWN
    entries: list[Entry] = field(default_factory=list)
    writes: dict[str, list[Entry]] = field(default_factory=dict)
    #: The tables whose content was copied into this one, and the reverse.
    parents: list[Table] = field(default_factory=list)
    copies: list[Table] = field(default_factory=list)
    #: The parents that it is sure to have been made from.
    bases: list[Table] = field(default_factory=list)
    #: Parts that were read before any traced code had set them.
    implied: dict[str, Table] = field(default_factory=dict)
    #: Values under keys that are not known.
    others: Values = ()
    branches: Branches = ()
    algorithms: frozenset[str] = frozenset()
    cls: TracedClass | None = None
    #: Code that cannot be traced may read or write its keys.
    escaped: bool = False
    #: It was an argument, so other callers may pass another in its place.
    passed: bool = False
    #: It starts with all of RLlib's defaults.
    has_defaults: bool = False
    #: It is what `old_config` returned.
    takes_old_names: bool = False
    #: "configure" or "upgrade_config", if it is what that returned.
    finished_by: str = ""

    @property
    def is_open(self) -> bool:
        """Whether it may have keys that no traced code sets."""
        return self.kind is Kind.UNKNOWN or self.escaped or bool(self.others)

    def take(self, parents: Iterable[Table]) -> Table:
        for parent in parents:
            if parent is not self and parent not in self.parents:
                self.parents.append(parent)
                parent.copies.append(self)
                self.algorithms |= parent.algorithms
        return self

    def lineage(self) -> list[Table]:
        """Itself and everything that was copied into it."""
        return reachable([self], lambda table: table.parents) if self.parents else [self]

    def written(self, key: str) -> list[Entry]:
        entries = (entry for table in self.lineage() for entry in table.writes.get(key, ()))
        return sorted(entries, key=lambda entry: entry.order)

    def names(self) -> list[str]:
        return list(dict.fromkeys(key for table in self.lineage()[::-1] for key in table.writes))

    def known(self, key: str) -> Values:
        """The values under `key`, without implying any."""
        implied = (table.implied[key] for table in self.lineage() if key in table.implied)
        return join(implied, *(entry.values for entry in self.written(key)))

    def get(self, key: str) -> Values:
        lineage = self.lineage()
        for table in lineage:
            if key not in table.implied and table.kind is Kind.UNKNOWN:
                table.implied[key] = Table()
            elif key not in table.implied and table.has_defaults and not self.written(key):
                table.implied[key] = Table(Kind.DICT)
        found = join(self.known(key), *(table.others for table in lineage))
        return found or (self.implied.setdefault(key, Table()),)

    def all_values(self) -> Values:
        lineage = self.lineage()
        vague = [t.implied.setdefault("*", Table()) for t in lineage if t.kind is Kind.UNKNOWN]
        return join(*map(self.known, self.names()), *(table.others for table in lineage), vague)


def unknown() -> Values:
    return (Table(),)


def join(*groups: Iterable[Any]) -> Values:
    values = tuple(dict.fromkeys(value for group in groups for value in group))
    if len(values) <= MAX_VALUES:
        return values
    escape(values[MAX_VALUES - 1 :])
    return (*values[: MAX_VALUES - 1], Table())


def escape(values: Iterable[object]) -> None:
    for table in only(Table, values):
        table.escaped = True


def only(kind: type[T], values: Iterable[object]) -> list[T]:
    return [value for value in values if isinstance(value, kind)]


def external_bases(value: object) -> list[str]:
    """The names from outside the project that it is, or inherits from."""
    lineage = value.lineage() if isinstance(value, TracedClass) else [value]
    return [base.name for base in only(External, lineage)]


def lineages(values: Iterable[object]) -> list[Table]:
    """The tables among `values`, and all that was copied into them."""
    return [table for start in only(Table, values) for table in start.lineage()]


def is_unset(values: Values) -> bool:
    return all(isinstance(value, Constant) and not value.value for value in values)


def choices(values: Values) -> Values:
    """With each search space replaced by what it may give."""
    return join(*(choices(v.choices) if isinstance(v, Search) else (v,) for v in values))


def strings(values: Values) -> list[str]:
    return list(dict.fromkeys(c.value for c in only(Constant, values) if isinstance(c.value, str)))


def elements(values: Values) -> Values:
    """What a loop over one of `values` gives."""
    found: list[Any] = []
    for value in values:
        if isinstance(value, Items):
            found += (item for slot in value.slots for item in slot)
        elif isinstance(value, Table) and value.kind is not Kind.UNKNOWN:
            found.append(KeyOf(value))
        else:
            found.append(value if isinstance(value, Result) and value.flat else Table())
    return join(found) or unknown()


def certain_data(values: Values, depth: int = 2) -> Any:
    """A constant or lists of them, with `...` for each part that may be something else."""
    value = values[0] if len(values) == 1 else None
    if isinstance(value, Items) and value.exact and depth:
        return [certain_data(slot, depth - 1) for slot in value.slots]
    return value.value if isinstance(value, Constant) else ...


def literal(node: ast.AST | None) -> Any:
    """The value of a literal, or `...` for anything else."""
    try:
        return ast.literal_eval(node) if isinstance(node, ast.expr) else ...
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ...
