"""Renames, converts and drops the settings of one config, where that is safe to do in place."""

from __future__ import annotations

import ast
from collections.abc import Iterable

from migrate.configs.groups import ConfigGroup, Section
from migrate.configs.rewrite.script import Script, Scripts, update_from_dict
from migrate.configs.trace.values import (
    Entry,
    Form,
    Kind,
    Table,
    certain_data,
    lineages,
    literal,
    only,
)
from migrate.edit.text import Bracketed
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.decisions import Fate, decide
from rlmodule_rnn.algorithms import Q_LEARNING, record_named

#: `config["lambda"] = ...` on an AlgorithmConfig sets an attribute that nothing reads.
_SPECIAL_KEYS = ("callbacks", "framework", "input", "lambda")


class SettingsRewriter:
    def __init__(
        self, group: ConfigGroup, scripts: Scripts, can_defer: bool, keeps_old_names: bool
    ) -> None:
        self.group, self.scripts = group, scripts
        #: Whether the config is made through `old_config`.
        self.keeps_old_names = keeps_old_names or any(t.takes_old_names for t in group.sections)
        #: Whether `upgrade_config` may be called to do the rest.
        self.can_defer = can_defer
        #: What is left for it.
        self.deferred: set[str] = set()
        self.written = {entry.key for entry in group.entries if entry.form is not Form.READ}

    def run(self) -> set[str]:
        group = self.group
        for call in group.builder_calls:
            if call.name in known.RENAMED_METHODS:
                self.scripts[call.source].call(call.node)
            if call.spread and self.can_defer:
                self.unspread(call.node, self.scripts[call.source], only(Table, call.spread))
        for key in dict.fromkeys(entry.key for entry in group.entries):
            if not self.rewrite(key):
                self.deferred.add(key)
        had_gpu = any(record_named(name).old_gpus for name in group.algorithms)
        if had_gpu and not group.writes("num_gpus"):
            self.deferred.add("num_gpus")  # Its old default was one.
        if group.algorithms & Q_LEARNING:
            self.deferred.add("exploration_config")  # Its old default ended at another epsilon.
        return self.deferred

    def rewrite(self, key: str) -> bool:
        """Returns whether nothing is left to do about `key`."""
        writes = self.group.writes(key)
        if key in known.RENAMED:
            return self.rename(key, known.RENAMED[key])
        if key == "multiagent":
            return self.flatten_multiagent()
        if not writes:
            return True
        algorithms = self.group.algorithms
        fates = {decide(key, literal(w.value_node), algorithms, self.written).fate for w in writes}
        if fates == {Fate.DROP} or (key in known.SWITCHES and Fate.DROP in fates):
            return self.drop(key)
        if key in known.SCHEDULES:
            return self.schedule(key)
        if key == "num_gpus":
            return fates == {Fate.RENAME} and self.gpus(writes)
        is_rejected = key in known.REJECTED_KEYWORDS and fates & {Fate.ADAPT, Fate.NEVER_READ}
        if is_rejected or key == "vf_share_layers":
            return self.keep_for_upgrade(writes)
        if key != "model" and not fates <= {Fate.KEEP, Fate.CONFIGURE}:
            return False
        for write in writes:
            script = self.scripts[write.source]
            if write.form is Form.BUILDER and write.key_node and key in known.HOMES:
                script.call(write.holder).homes[write.key_node] = known.HOMES[key]
            if literal(write.value_node) == "ConcurrentMeanStdFilter" and write.value_node:
                script.rename(write.value_node, "MeanStdFilter")
        if key in _SPECIAL_KEYS and any(_is_item_of_config(write) for write in writes):
            return False
        return key != "framework" or self.use_torch(writes)

    def is_editable(self, entries: Iterable[Entry]) -> bool:
        """Whether these are all the places that know the key, and each can be edited."""
        files = self.scripts.project.files
        return not self.group.is_upgraded and all(
            entry.key_node is not None
            and entry.source.path in files
            and (entry.form is Form.BUILDER or not self.group.is_pinned)
            for entry in entries
        )

    def rename(self, old: str, new: str) -> bool:
        group = self.group
        uses, writes = group.uses(old), group.writes(old)
        holders = [write.holder for write in group.writes(old, new)]
        clashes = len(set(holders)) < len(holders)
        if clashes or not self.is_editable(uses):
            # A builder rejects the old name, and RLlib's defaults do not have it.
            by_builder = [write for write in writes if write.form is Form.BUILDER]
            follows = len(by_builder) == len(writes) and (writes or group.has_defaults)
            reads = group.reads(old) if follows and not self.keeps_old_names else []
            uses = [] if clashes else [*by_builder, *reads]
        for entry in uses:
            if entry.key_node:
                self.scripts[entry.source].rename_setting(entry, new)
        return all(write in uses for write in writes)

    def drop(self, key: str) -> bool:
        writes = self.group.writes(key)
        is_safe = not self.group.reads(key) and self.is_editable(writes)
        dropped = [
            write
            for write in writes
            if write.form is Form.BUILDER
            or (is_safe and write.form is not Form.OTHER_WRITE and _has_no_effects(write))
        ]
        for write in dropped:
            self.scripts[write.source].drop_setting(write)
        return len(dropped) == len(writes)

    def schedule(self, old: str) -> bool:
        group, new = self.group, known.SCHEDULES[old]
        (schedule, *more), fixed = group.writes(old), group.writes(new)
        is_plain = (
            not (more or group.is_open or group.reads(old) or group.reads(new))
            and self.is_editable([schedule, *fixed])
            and all(write.holder is schedule.holder and _has_no_effects(write) for write in fixed)
            and all(
                decide(old, certain_data((value,)), group.algorithms).fate is Fate.RENAME
                for value in group.values(schedule)
            )
            and group.sections[schedule.table] is Section.TOP
        )
        if is_plain:
            self.scripts[schedule.source].rename_setting(schedule, new)
            for write in fixed:
                self.scripts[write.source].drop_setting(write)
        return is_plain

    def gpus(self, writes: list[Entry]) -> bool:
        group = self.group
        is_plain = not (group.is_open or group.reads("num_gpus")) and self.is_editable(writes)
        for write in writes if is_plain else ():
            self.scripts[write.source].rename_setting(write, "num_gpus_per_learner")
        return is_plain

    def use_torch(self, writes: list[Entry]) -> bool:
        for write in writes:
            if literal(write.value_node) in ("tf", "tf2", "tfe") and self.can_defer:
                assert write.value_node is not None
                self.scripts[write.source].rename(write.value_node, "torch")
        return all(isinstance(literal(write.value_node), str) for write in writes)

    def keep_for_upgrade(self, writes: list[Entry]) -> bool:
        """A builder rejects this keyword or forgets it, while a dict's key is kept."""
        for write in writes:
            if write.form is Form.BUILDER and write.value_node and self.can_defer:
                script = self.scripts[write.source]
                script.drop_setting(write)
                item = Bracketed("{", [[f'"{write.key}": ', script.kept(write.value_node)]], "}")
                script.call(write.holder).added.append(update_from_dict(item))
        return False

    def unspread(self, call: ast.Call, script: Script, tables: list[Table]) -> None:
        """A builder rejects old names in `**settings`, and `update_from_dict` takes any."""
        lineage = lineages(tables)
        keys = {key for table in lineage for key in table.writes}
        if any(table.is_open for table in lineage) or not keys.isdisjoint(known.OLD_KEYS):
            for keyword in call.keywords:
                if keyword.arg is None:
                    script.call(call).homes[keyword] = None
                    script.call(call).added.append(update_from_dict(script.kept(keyword.value)))
                    self.deferred.add("**")

    def flatten_multiagent(self) -> bool:
        """RLlib still reads a `multiagent` dict, but its defaults no longer hold one."""
        group = self.group
        if group.has_defaults and not group.writes("multiagent"):
            for read in group.reads("multiagent"):
                if isinstance(read.holder, (ast.Subscript, ast.Attribute)):
                    script = self.scripts[read.source]
                    script.set(read.holder, script.kept(read.holder.value))
                    self.deferred.add("policies")
        empty = (literal(write.value_node) == {} for write in group.writes("policies"))
        return not any(empty)


def _has_no_effects(entry: Entry) -> bool:
    value = entry.value_node
    return value is not None and not only(ast.Call, ast.walk(value))


def _is_item_of_config(entry: Entry) -> bool:
    return entry.table.kind is Kind.CONFIG and entry.form is not Form.BUILDER
