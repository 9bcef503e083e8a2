"""Decides how each config gets to the new stack, and plans its edits."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence

from migrate.configs.groups import ConfigGroup, Section, finisher
from migrate.configs.model_classes import ModelClasses
from migrate.configs.rewrite import sinks
from migrate.configs.rewrite.policies import rewrite_policies
from migrate.configs.rewrite.script import Script, Scripts
from migrate.configs.rewrite.settings import SettingsRewriter
from migrate.configs.rewrite.specs import SpecRewriter
from migrate.configs.trace.record import Sink, Trace
from migrate.configs.trace.values import (
    Constant,
    Entry,
    External,
    Form,
    Kind,
    Table,
    TracedClass,
    literal,
    only,
    strings,
)
from migrate.models.analysis import old_stack
from migrate.source.collect import grouped
from migrate.source.file import Source
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.decisions import Fate, decide
from rlmodule_rnn._old_stack.table import old_defaults
from rlmodule_rnn.algorithms import REMOVED, UPGRADED


class ConfigRewriter:
    def __init__(
        self,
        trace: Trace,
        classes: ModelClasses,
        scripts: Scripts,
        is_old_project: bool,
        is_surely_old: bool,
        written_for: str | None,
    ) -> None:
        self.trace, self.classes, self.scripts = trace, classes, scripts
        self.is_old_project, self.is_surely_old = is_old_project, is_surely_old
        #: Set where the project gets the adapter.
        self.written_for = written_for
        #: The files that hand RLlib a config which is not upgraded.
        self.plain: set[Source] = set()
        self.upgraded: set[Source] = set()
        self.specs = SpecRewriter(classes, scripts)
        self.with_old_names: set[Table] = set()
        #: Some config may look a model up by its registered name when it runs.
        self.needs_registry = False

    def run(self, groups: Sequence[ConfigGroup], count_name: Callable[[str], int]) -> None:
        for group in groups:
            if self.classes.refusals(group):
                self.needs_registry = True
                self.plain.update(sink.source for sink in group.sinks)
            else:
                self.rewrite(group)
        self.dump_defaults()
        self.rewrite_registrations(count_name)

    def is_to_port(self, group: ConfigGroup) -> bool:
        """Whether it was written for the old stack, so that it keeps the old model."""
        if group.is_built or (group.has_module and not group.opts_out):
            return False
        if group.opts_out or group.is_upgraded or group.model_writes("custom_model"):
            return True
        if group.is_for_new_stack:
            return False
        if group.shows_old_stack:
            return True
        has_new_names = bool(group.writes(*{*known.RENAMED.values()} - known.UNCHANGED - _ALSO_OLD))
        return self.is_surely_old or (self.is_old_project and not has_new_names)

    def rewrite(self, group: ConfigGroup) -> None:
        if not (group.is_for_rllib or (group.is_open and self.is_old_project)):
            return
        is_to_port = self.is_to_port(group)
        places = group.sinks or _last_exits(group)
        has_other_defaults = is_to_port and any(
            old_defaults(name, self.written_for or "") for name in group.algorithms
        )
        keeps_old_names = (
            is_to_port
            and bool(places)
            and not group.is_upgraded
            and (has_other_defaults or group.needs_old_names)
            and self.keep_old_names(group, {place.node for place in places})
        )
        deferred = SettingsRewriter(group, self.scripts, is_to_port, keeps_old_names).run()
        rewrite_policies(group, self.scripts)
        if group.is_upgraded:
            self.upgraded.update(sink.source for sink in group.sinks)
            self.needs_registry |= _may_name_models(group)
            return
        upgrade = has_specs = False
        if is_to_port:
            has_specs = self.specs.run(group)
            upgrade = (
                (group.can_train_ports and not has_specs)
                or group.is_open
                or keeps_old_names
                or has_other_defaults
                or bool(deferred)
                or any(config.passed and config.kind is Kind.DICT for config in group.sections)
                or any(_is_policys_own(group, entry) for entry in group.entries)
            )
            self.needs_registry |= not has_specs and _may_name_models(group)
        if self.written_for:
            upgrade = is_to_port or self.has_ported_specs(group)
            if not group.is_built:
                (self.upgraded if upgrade else self.plain).update(h.source for h in group.sinks)
        needs_configure = has_specs or any(
            decide(write.key, literal(write.value_node), group.algorithms).fate is Fate.CONFIGURE
            for write in group.writes(*known.NEED_CONFIGURE)
        )
        done = {"upgrade_config"} if upgrade else {"upgrade_config", "configure"}
        for sink in _by_place(places):
            if sink.algorithms <= REMOVED.keys():
                continue
            is_done = {finisher(config) for config in sink.configs} <= done
            if (upgrade or needs_configure) and not is_done:
                sinks.finish(self.scripts[sink.source], sink, upgrade, self.written_for)
            method = getattr(sink.place, "func", None)
            if is_to_port and isinstance(method, ast.Attribute) and method.attr == "build":
                self.scripts[sink.source].rename(method, "build_algo")

    def keep_old_names(self, group: ConfigGroup, handed: set[ast.expr | None]) -> bool:
        """Has each config made through `old_config`. Returns whether there was any."""
        self.with_old_names.update(group.sections)
        made = {
            call.node: call
            for call, config in self.trace.constructions
            if config in group.sections and call.source.path in self.scripts.project.files
        }
        for call in made.values():
            if call.node not in handed:
                sinks.keep_old_names(self.scripts[call.source], call, self.written_for)
        return bool(made) or any(table in group.sections for *_, table in self.trace.defaults)

    def has_ported_specs(self, group: ConfigGroup) -> bool:
        """As an earlier run, without the adapter, has left it."""
        given = (spec.known("module_class") for spec in self.trace.specs)
        classes = [value for values in given for value in values]
        is_built_in = any(
            x.name.startswith("rlmodule_rnn.ported.") for x in only(External, classes)
        )
        has_port = any(map(self.classes.is_ported, only(TracedClass, classes)))
        return group.finishers == {"configure"} and (is_built_in or has_port)

    def dump_defaults(self) -> None:
        """Each use of `DEFAULT_CONFIG` gets a dict of its own, unless some use changes it."""
        uses = [(self.scripts[source], node, name) for source, node, name, _ in self.trace.defaults]
        changed = {name for script, node, name in uses if _is_changed_in_place(script, node)}
        old = {node for _, node, _, table in self.trace.defaults if table in self.with_old_names}
        for script, node, algorithm in uses:
            if algorithm in UPGRADED.keys() - changed:
                parent = script.parents[node]
                whole = script.parents[parent] if getattr(parent, "attr", "") == "copy" else node
                cls = sinks.config_class(script, algorithm, node.lineno)
                ends = sinks.old_config(script, node, self.written_for) if node in old else None
                before, after = ends or ("", "")
                script.set(whole, f"{before}{cls}(){after}.to_dict()")

    def rewrite_registrations(self, count_name: Callable[[str], int]) -> None:
        calls = grouped((call.node, call) for call in self.trace.registrations)
        removed = [name for item in self.specs.removed for name in strings(item.values)]
        users = {item.source for item in self.specs.removed}
        for node, same in calls.items():
            call, script = same[0], self.scripts[same[0].source]
            given = [value for one in same for value in one.values("model_class", 1)]
            classes = only(TracedClass, given)
            name = literal(call.argument("model_name", 0))
            statement = script.parents[node]
            if (
                name in removed
                and not self.needs_registry
                and count_name(name) <= 1 + removed.count(name)
                and isinstance(statement, ast.Expr)
                and (call.source in users or classes[0].source is call.source)
            ):
                script.remove_statement(statement)
            elif call.name.startswith("ray.") and self.takes_ports(given):
                new = script.name_for("rlmodule_rnn.ported", "register_custom_model", node.lineno)
                script.set(node.func, new)

    def takes_ports(self, given: list[object]) -> bool:
        classes, names = only(TracedClass, given), (value.name for value in only(External, given))
        if any(map(self.classes.is_ported, classes)) or any(map(old_stack.replacement, names)):
            return True
        return len(classes) < len(given) and self.classes.has_ports


#: New names that the old stack had as well.
_ALSO_OLD = frozenset(
    name
    for name in known.RENAMED.values()
    if not re.search(r"env_runner|learner|epoch|minibatch|main_process", name)
)


def _is_changed_in_place(script: Script, node: ast.AST) -> bool:
    while isinstance(parent := script.parents[node], ast.Subscript) and parent.value is node:
        if not isinstance(parent.ctx, ast.Load):
            return True
        node = parent
    return getattr(parent, "attr", "") in ("update", "pop", "setdefault")


def _may_name_models(group: ConfigGroup) -> bool:
    names = [value for item in group.model_writes("custom_model") for value in item.values]
    is_listed = len(only(Constant, names)) + len(only(TracedClass, names)) == len(names)
    return group.is_open or any(model.is_open for model in group.models) or not is_listed


def _is_policys_own(group: ConfigGroup, entry: Entry) -> bool:
    is_setting = entry.key != "model" and entry.form is not Form.READ
    return is_setting and group.sections[entry.table] is Section.POLICY


def _last_exits(group: ConfigGroup) -> list[Sink]:
    """Those after which no line changes the config."""

    def is_last(exit_: Sink) -> bool:
        end = exit_.place.end_lineno or 0
        calls = [call.node for call in group.builder_calls if call.source is exit_.source]
        lines = [call.lineno for call in calls]
        lines += [entry.line for entry in group.entries if entry.form is not Form.READ]
        sources = {entry.source for entry in group.entries} | {exit_.source}
        return len(sources) == 1 and max(lines, default=0) <= end

    return list(filter(is_last, group.exits))


def _by_place(places: Sequence[Sink]) -> list[Sink]:
    """One for each call, with all that it was seen to get."""
    found: dict[ast.AST, Sink] = {}
    for sink in places:
        if (first := found.setdefault(sink.place, sink)) is not sink:
            first.configs = [*first.configs, *sink.configs]
            first.algorithms |= sink.algorithms
    return list(found.values())
