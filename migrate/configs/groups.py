"""Groups traced tables into configs. Whatever shares a line of code is rewritten together."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

from migrate.configs.trace.record import Call, Sink, Trace
from migrate.configs.trace.values import (
    Entry,
    Form,
    Items,
    Kind,
    Table,
    Values,
    choices,
    join,
    lineages,
    literal,
    only,
)
from migrate.source.collect import grouped, reachable
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn.algorithms import ANY, TRAIN_PORTS

#: Their content is the user's own, whatever its keys are called.
_USERS_OWN = ("env_config", "custom_model_config", "custom_options")


class Section(Enum):
    TOP = auto()
    MULTIAGENT = auto()
    EVALUATION = auto()
    POLICY = auto()


@dataclass(eq=False)
class ConfigGroup:
    sinks: list[Sink] = field(default_factory=list)
    #: Where the config leaves the traced code, if it has no sink.
    exits: list[Sink] = field(default_factory=list)
    sections: dict[Table, Section] = field(default_factory=dict)
    #: The `model` dicts, each with the section of its config.
    models: dict[Table, Section] = field(default_factory=dict)
    policies: list[Items] = field(default_factory=list)
    builder_calls: list[Call] = field(default_factory=list)
    #: Part of it is known only at run time.
    is_open: bool = False
    #: Code that is not traced may depend on the names of its keys.
    is_pinned: bool = False

    @cached_property
    def entries(self) -> list[Entry]:
        """One for each place and key, however often it was traced."""
        found: dict[tuple[object, ...], Entry] = {}
        for table in self.sections:
            for entry in table.entries:
                found.setdefault((entry.key_node or entry.holder, entry.key, entry.form), entry)
        return sorted(found.values(), key=lambda entry: entry.order)

    @cached_property
    def _by_key(self) -> dict[str, list[Entry]]:
        return grouped((entry.key, entry) for entry in self.entries)

    def uses(self, key: str) -> list[Entry]:
        return self._by_key.get(key, [])

    def writes(self, *keys: str) -> list[Entry]:
        return [entry for key in keys for entry in self.uses(key) if entry.form is not Form.READ]

    def reads(self, key: str) -> list[Entry]:
        return [entry for entry in self.uses(key) if entry.form is Form.READ]

    def values(self, entry: Entry) -> Values:
        """What that place is set to, over all the times that it was traced."""
        return join(*self._values[entry.holder, entry.key])

    @cached_property
    def _values(self) -> dict[tuple[ast.AST, str], list[Values]]:
        entries = (entry for table in self.sections for entry in table.entries)
        return grouped(((entry.holder, entry.key), entry.values) for entry in entries)

    def model_writes(self, key: str) -> list[Entry]:
        return [entry for model in self.models for entry in model.writes.get(key, ())]

    @cached_property
    def algorithms(self) -> frozenset[str]:
        given = frozenset().union(*(sink.algorithms for sink in self.sinks))
        made = frozenset().union(*(table.algorithms for table in self.sections))
        return (given | made) - ({ANY} if made - {ANY} else set()) or frozenset({ANY})

    @cached_property
    def is_for_rllib(self) -> bool:
        """Tune also runs other things, and a trainable that is not known may be one of them."""
        if self.algorithms != {ANY} or self.builder_calls or self.is_built or self.is_upgraded:
            return True
        keys = {entry.key for entry in self.entries}
        return bool(keys & {"env", "env_config"} or (keys & known.OLD_KEYS) - known.COMMON_WORDS)

    @property
    def has_defaults(self) -> bool:
        return any(table.has_defaults for table in self.sections)

    @property
    def is_built(self) -> bool:
        """It is an algorithm's own config, which RLlib has read already."""
        return any(table.finished_by == "RLlib" for table in self.sections)

    @cached_property
    def finishers(self) -> set[str]:
        """What each sink's config last went through: "" for nothing."""
        found = {finisher(c) for sink in self.sinks for c in sink.configs}
        return found or {table.finished_by for table in self.sections if table.finished_by} or {""}

    @property
    def is_finished(self) -> bool:
        """It goes through `configure` or `upgrade_config`."""
        return self.finishers != {""}

    @property
    def can_train_ports(self) -> bool:
        return not self.algorithms.isdisjoint({ANY, *TRAIN_PORTS})

    @property
    def is_upgraded(self) -> bool:
        return self.finishers == {"upgrade_config"}

    @property
    def needs_old_names(self) -> bool:
        """Whether some code may set or read a setting in a way that cannot be rewritten."""
        old = (entry for entry in self.entries if entry.key in known.OLD_KEYS)
        return self.is_pinned or any(
            (entry.key_node is None and entry.key in known.RENAMED)
            or (entry.form is Form.READ and entry.key in (*known.OBSOLETE, *known.ADAPTED))
            for entry in old
        )

    @property
    def opts_out(self) -> bool:
        return any(literal(e.value_node) is not True for e in self.writes(*known.SWITCHES))

    @property
    def has_module(self) -> bool:
        return bool(self.writes("rl_module_spec", "_rl_module_spec", "model_config"))

    @property
    def is_for_new_stack(self) -> bool:
        has_marks = self.writes(*known.NEW_KEYS, *known.SWITCHES) or "configure" in self.finishers
        return bool(has_marks) and not self.opts_out

    @property
    def shows_old_stack(self) -> bool:
        return (
            self.opts_out
            or bool(self.models and self.reads("model"))
            or bool(self.writes(*known.OLD_KEYS))
            or any(call.name in known.RENAMED_METHODS for call in self.builder_calls)
            or any(table.has_defaults and table.kind is Kind.DICT for table in self.sections)
        )


def finisher(config: Table) -> str:
    """The function that finished `config`, unless it has been given old settings since."""
    while not config.finished_by and len(config.parents) == 1:
        if not known.OLD_KEYS.isdisjoint(config.writes) or config in config.parents[0].lineage():
            return ""
        config = config.parents[0]
    return config.finished_by if known.OLD_KEYS.isdisjoint(config.writes) else ""


def find_groups(trace: Trace) -> list[ConfigGroup]:
    seeds = [ConfigGroup(sinks=[sink]) for sink in trace.sinks]
    for group in seeds:
        _add(group, group.sinks[0].configs, Section.TOP)
    traced = {table for group in seeds for table in group.sections}
    built = (algorithm.implied["config"] for algorithm in trace.built_from)
    for table in (*trace.configs, *(table for *_, table in trace.defaults), *built):
        if table not in traced:
            seeds.append(ConfigGroup())
            _add(seeds[-1], [table], Section.TOP)
            traced.update(seeds[-1].sections)
    groups = _merged(seeds)
    by_table = {table: group for group in groups for table in group.sections}
    seen: set[ast.AST] = set()
    for call, config in trace.builder_calls:
        if config in by_table and call.node not in seen:
            seen.add(call.node)
            by_table[config].builder_calls.append(call)
    for exit_ in trace.exits:
        if (owner := by_table.get(exit_.configs[0])) and not owner.sinks:
            owner.exits.append(exit_)
    return groups


def _with_copies(tables: Iterable[Table]) -> list[Table]:
    return reachable(lineages(tables), lambda table: table.copies)


def _under(tables: Iterable[Table], *keys: str) -> Values:
    return choices(join(*(table.known(key) for table in tables for key in keys)))


def _add(group: ConfigGroup, starts: list[Table], section: Section) -> None:
    starts = [table for table in starts if table not in group.sections]
    if not starts:
        return
    tables = _with_copies(starts)
    for table in tables:
        group.sections.setdefault(table, section)
    group.is_open |= any(table.is_open for start in starts for table in start.lineage())
    group.is_pinned |= group.is_open or any(table.escaped for table in tables)

    for model in _with_copies(only(Table, _under(starts, "model"))):
        group.models.setdefault(model, section)
    own = only(Table, _under([*starts, *group.models], *_USERS_OWN))
    group.is_pinned |= not {t for table in own for t in table.lineage()}.isdisjoint(tables)
    _add(group, only(Table, _under(starts, "multiagent")), Section.MULTIAGENT)
    _add(group, only(Table, _under(starts, "evaluation_config")), Section.EVALUATION)
    for policies in only(Table, _under(starts, "policies", "policy_graphs")):
        given = policies.all_values()
        group.is_open |= policies.escaped or bool(only(Table, given))
        for policy in only(Items, given):
            if policy.exact and len(policy.slots) == 4 and policy not in group.policies:
                group.policies.append(policy)
                _add(group, only(Table, policy.slots[3]), Section.POLICY)


def _marks(group: ConfigGroup) -> Iterator[object]:
    yield from (sink.place for sink in group.sinks)
    for table in (*group.sections, *group.models):
        yield table
        yield from (entry.key_node or entry.holder for entry in table.entries)


def _merged(seeds: list[ConfigGroup]) -> list[ConfigGroup]:
    marks = {group: list(_marks(group)) for group in seeds}
    owners = grouped((mark, group) for group in seeds for mark in marks[group])
    order = {group: index for index, group in enumerate(seeds)}
    absorbed: set[ConfigGroup] = set()
    for whole in (group for group in seeds if group not in absorbed):
        joined = reachable([whole], lambda x: (g for m in marks[x] for g in owners.pop(m, ())))
        for group in sorted(joined[1:], key=order.__getitem__):
            absorbed.add(group)
            whole.sinks += group.sinks
            whole.policies += [p for p in group.policies if p not in whole.policies]
            for mine, theirs in ((whole.sections, group.sections), (whole.models, group.models)):
                for table, section in theirs.items():
                    mine.setdefault(table, section)
            whole.is_open |= group.is_open
            whole.is_pinned |= group.is_pinned
    return [group for group in seeds if group not in absorbed]
