"""What a trace finds."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

from migrate.configs.trace.values import (
    Branches,
    Entry,
    Frame,
    Kind,
    Result,
    Table,
    TracedClass,
    Values,
    only,
)
from migrate.source.file import Source
from migrate.source.scopes import argument


@dataclass(eq=False)
class Arguments:
    positional: list[Values]
    keywords: dict[str, Values]
    #: What is passed with `**`.
    spread: Values

    def values(self, keyword: str, position: int | None = None) -> Values:
        if keyword in self.keywords:
            return self.keywords[keyword]
        return next(iter(() if position is None else self.positional[position:]), ())

    def all_values(self) -> list[Any]:
        groups = (*self.positional, *self.keywords.values(), self.spread)
        return [value for values in groups for value in values]


@dataclass(eq=False)
class Call(Arguments):
    frame: Frame
    node: ast.Call
    #: The dotted name of a function from outside the project, or the name of a method.
    name: str
    receiver: Values = ()

    @property
    def source(self) -> Source:
        return self.frame.source

    @property
    def is_on_an_algorithm(self) -> bool:
        return any(table.kind is Kind.ALGORITHM for table in only(Table, self.receiver))

    def argument(self, keyword: str, position: int | None = None) -> ast.expr | None:
        node = argument(self.node, keyword, position)
        return None if isinstance(node, ast.Starred) else node


@dataclass(eq=False)
class Sink:
    """A place where RLlib or Tune is given a config."""

    source: Source
    #: The call, or for a config that is only returned, that expression.
    place: ast.expr
    #: The expression of the config, if there is one to wrap.
    node: ast.expr | None
    configs: list[Table]
    #: "?" stands for one that is not known.
    algorithms: frozenset[str]
    algorithm_node: ast.expr | None = None
    branches: Branches = ()
    order: int = 0
    env: Values = ()
    #: For `run_experiments`: `node` holds these, and each of them a config.
    experiments: list[Table] | None = None
    needs_dict: bool = False


@dataclass(frozen=True)
class ResultRead:
    """A whole chain of subscripts and `get` calls on a result."""

    source: Source
    start: Result
    #: Innermost first.
    links: tuple[ast.Subscript | ast.Call, ...]
    #: One for each link; "*" where it is not known.
    keys: tuple[str, ...]


@dataclass
class Trace:
    sources: list[Source] = field(default_factory=list)
    sinks: list[Sink] = field(default_factory=list)
    #: Calls of Ray's functions and classes.
    calls: list[Call] = field(default_factory=list)
    #: Calls of methods that the project does not define.
    method_calls: list[Call] = field(default_factory=list)
    builder_calls: list[tuple[Call, Table]] = field(default_factory=list)
    #: Every entry with a key of the old stack's, wherever it is.
    old_entries: list[Entry] = field(default_factory=list)
    #: The AlgorithmConfigs that the project makes.
    configs: list[Table] = field(default_factory=list)
    #: The calls that make them.
    constructions: list[tuple[Call, Table]] = field(default_factory=list)
    #: What Tune hands to a function that reads or changes a trial's config.
    trial_configs: list[Table] = field(default_factory=list)
    #: Each algorithm, with the configs that it may have been given.
    built_from: dict[Table, list[Table]] = field(default_factory=dict)
    #: Uses of a `DEFAULT_CONFIG`, each with its algorithm and the table that it starts.
    defaults: list[tuple[Source, ast.expr, str, Table]] = field(default_factory=list)
    #: Where a config leaves the traced code: a function that nothing calls, or a module's name.
    exits: list[Sink] = field(default_factory=list)
    #: By the last link. The beginnings of a chain are here too.
    result_reads: dict[tuple[ast.AST, Result], ResultRead] = field(default_factory=dict)
    #: Subscripts that are also applied to a dict of the user's.
    other_reads: set[ast.AST] = field(default_factory=set)
    #: Tune is also given something that is not an algorithm.
    tunes_functions: bool = False
    #: `"key" in result` and `frame.key`.
    result_tests: list[tuple[Source, ast.expr, str]] = field(default_factory=list)
    #: `algo.workers` and the like.
    worker_reads: list[tuple[Source, ast.Attribute]] = field(default_factory=list)
    specs: list[Table] = field(default_factory=list)
    classes: list[TracedClass] = field(default_factory=list)
    #: The calls of `register_custom_model`.
    registrations: list[Call] = field(default_factory=list)
    envs: dict[str, Values] = field(default_factory=dict)
    #: For a creator that only makes an env: its class, and whether it is given the config.
    made_by: dict[ast.AST, tuple[TracedClass, bool]] = field(default_factory=dict)
    trainables: dict[str, Values] = field(default_factory=dict)
    #: Files that are nested too deeply to follow.
    given_up: list[Source] = field(default_factory=list)

    @property
    def all_calls(self) -> list[Call]:
        return [*self.calls, *self.method_calls]

    @property
    def size(self) -> int:
        """Grows whenever something is found that a function's arguments could change."""
        return len(self.sinks) + len(self.calls) + len(self.old_entries) + len(self.builder_calls)
