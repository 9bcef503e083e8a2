"""Replaces `model` dicts by `RLModuleSpec`s, where every config is sure to get its own."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.configs.groups import ConfigGroup, Section
from migrate.configs.model_classes import ModelClasses
from migrate.configs.rewrite.script import Script, Scripts
from migrate.configs.trace.values import (
    Entry,
    Form,
    Items,
    Kind,
    Search,
    Table,
    TracedClass,
    Values,
    is_unset,
    join,
    lineages,
    only,
)
from migrate.edit.imports import Import
from migrate.edit.text import Bracketed, Piece
from migrate.source.collect import reachable
from migrate.source.scopes import spans
from rlmodule_rnn._old_stack.switches import MODEL_SWITCHES
from rlmodule_rnn.algorithms import TRAIN_PORTS

#: They stay in `model`, where they get a finding and `upgrade_config` refuses them.
_NOT_IN_A_SPEC = {"custom_action_dist", "custom_preprocessor"}
_SPECS = "ray.rllib.core.rl_module"


@dataclass(frozen=True)
class _Model:
    """A `model` dict that can go into a spec."""

    entry: Entry
    #: None for RLlib's own model.
    class_name: str | None = None
    class_import: Import | None = None
    #: The `custom_model` item, if it stands in the dict itself.
    item: Entry | None = None


class SpecRewriter:
    def __init__(self, classes: ModelClasses, scripts: Scripts) -> None:
        self.classes, self.scripts = classes, scripts
        #: The `custom_model` items that are gone.
        self.removed: list[Entry] = []

    def run(self, group: ConfigGroup) -> bool:
        """Returns whether the config now has its specs."""
        writes = group.writes("model")
        is_plain = (
            group.algorithms <= TRAIN_PORTS - {"SAC"}
            and not (
                group.is_open
                or group.is_pinned
                or group.reads("model")
                or group.writes("vf_share_layers")
            )
            and all(write.key_node and write.value_node for write in writes)
            and all(entry.source.path in self.classes.project.files for entry in group.entries)
        )
        sections = [group.sections[write.table] for write in writes]
        if is_plain and sections == [Section.TOP]:
            return self.one_spec(group, writes[0])
        return is_plain and set(sections) == {Section.POLICY} and self.spec_for_each_policy(group)

    def one_spec(self, group: ConfigGroup, entry: Entry) -> bool:
        is_special = entry.table.kind is Kind.CONFIG and entry.form is not Form.BUILDER
        model = None if is_special else self.plan(group, entry)
        if model is None or not _is_always_set(group, entry):
            return False
        assert entry.value_node is not None
        script = self.scripts[entry.source]
        script.rename_setting(entry, "rl_module_spec", "rl_module")
        script.set(entry.value_node, self.spec(script, model, entry.line))
        return True

    def spec_for_each_policy(self, group: ConfigGroup) -> bool:
        """For a literal `policies` dict in a builder call, whose policies set only their model."""
        writes, policies = group.writes("policies"), group.policies
        if [write.form for write in writes] != [Form.BUILDER]:
            return False
        entry = writes[0]
        node, tables = entry.value_node, only(Table, entry.values)
        if not (isinstance(node, ast.Dict) and _is_always_set(group, entry)):
            return False
        models: list[tuple[ast.expr, Items, _Model | None]] = []
        for key, value in zip(node.keys, node.values, strict=True):
            (policy, *others) = tables[0].known(getattr(key, "value", "")) or (None,)
            if key is None or others or not isinstance(policy, Items) or policy not in policies:
                return False
            given, configs = policy.nodes[3], only(Table, policy.slots[3])
            own = [entry for table in lineages(configs) for entry in table.entries]
            if not own and not any(config.is_open for config in configs):
                models.append((key, policy, None))
                continue
            is_inline = given is not None and given in ast.walk(value)
            if not (is_inline and [(e.key, e.holder) for e in own] == [("model", given)]):
                return False
            if (model := self.plan(group, own[0])) is None:
                return False
            models.append((key, policy, model))
        if not any(model for *_, model in models):
            return False

        script = self.scripts[entry.source]
        items: list[list[Piece]] = []
        for key, policy, model in models:
            items.append([script.kept(key), ": ", self.spec(script, model, entry.line)])
            if model and (given := policy.nodes[3]):
                if isinstance(keyword := script.parents[given], ast.keyword):
                    script.remove_item(script.parents[keyword], keyword, keyword)
                else:
                    script.set(given, "{}")
        name = script.name_for(f"{_SPECS}.multi_rl_module", "MultiRLModuleSpec", entry.line)
        spec = Bracketed(f"{name}(", [["rl_module_specs=", Bracketed("{", items, "}")]], ")")
        script.call(entry.holder).added.append(
            Bracketed(".rl_module(", [["rl_module_spec=", spec]], ")")
        )
        return True

    def plan(self, group: ConfigGroup, entry: Entry) -> _Model | None:
        values = group.values(entry)
        tables = lineages(values)
        if len(only(Table, values)) < len(values) or entry.form is Form.OTHER_WRITE:
            return None
        if any(t.is_open or t.passed or t.kind is not Kind.DICT for t in tables):
            return None
        if _has_search(values, set()) or any(
            not _NOT_IN_A_SPEC.isdisjoint(t.writes) for t in tables
        ):
            return None
        switches = (
            item for t in tables for key in MODEL_SWITCHES for item in t.writes.get(key, ())
        )
        if any(getattr(item.value_node, "value", None) is not False for item in switches):
            return None  # They mean something else in a spec, and `upgrade_config` knows what.
        items = [item for table in tables for item in table.writes.get("custom_model", ())]
        given = join(*(item.values for item in items))
        if is_unset(given):
            return _Model(entry)
        choice = self.classes.named_by(given)
        is_certain = len(choice.classes) == 1 and not (choice.is_vague or choice.missing)
        is_set = all(model.written("custom_model") for model in only(Table, values))
        if not (is_certain and is_set and self.classes.is_ported(choice.classes[0])):
            return None
        if any(item.branches != item.table.branches or item.order > entry.order for item in items):
            return None
        name = self.name_of(choice.classes[0], entry)
        item = next((item for item in items if item.holder is entry.value_node), None)
        return name and _Model(entry, *name, item)

    def spec(self, script: Script, model: _Model | None, line: int) -> Bracketed:
        name = model and model.class_name
        name = name or script.name_for("rlmodule_rnn.ported", "BuiltInModel", line)
        arguments: list[list[Piece]] = [[f"module_class={name}"]]
        if model and (node := model.entry.value_node):
            script.imports.added.update(filter(None, [model.class_import]))
            is_emptied = False
            if model.item and model.item.key_node:
                script.drop_setting(model.item)
                self.removed.append(model.item)
                is_alone = len(model.item.table.entries) == 1 and not model.item.table.parents
                is_emptied = is_alone and "#" not in script.code(node)
            given: list[Piece] = [script.kept(node)]
            if model.entry.form is Form.BUILDER and not isinstance(node, (ast.Dict, ast.Call)):
                given = ["dict(", *given, ")"]  # `training` copied it, and a spec does not.
            arguments += [] if is_emptied else [["model_config=", *given]]
        spec = script.name_for(f"{_SPECS}.rl_module", "RLModuleSpec", line)
        return Bracketed(f"{spec}(", arguments, ")")

    def name_of(self, cls: TracedClass, entry: Entry) -> tuple[str, Import | None] | None:
        """How the config's file can spell the class."""
        project, source, name = self.classes.project, entry.source, cls.node.name
        around = [s for s in source.scope.walk() if s.parent is None or spans(s.node, entry.line)]

        def is_the_class(parts: tuple[str, ...]) -> bool:
            binding = project.resolve(source, around[-1], parts, entry.line).binding
            is_later = binding and cls.source is source and binding.line > entry.line
            return bool(binding and binding.statement is cls.node and not is_later)

        for parts in _spellings(entry, name):
            if is_the_class(parts):
                return ".".join(parts), None
        if source.bindings_of(name):
            return None
        registering = {c.source for calls in self.classes.registrations.values() for c in calls}
        for other in (source, *sorted(registering - {source}, key=lambda s: s.path)):
            for node in only(ast.ImportFrom, other.tree.body):
                if other is source or not node.level:
                    module = project.find_module(source.path, node.module or "", node.level)
                    if module and module.with_name(f"{module.name}.py") == cls.source.path:
                        if cls.frame.parent is None and cls.source is not source:
                            return name, Import("." * node.level + (node.module or ""), name, name)
        return None


def _spellings(entry: Entry, name: str) -> Iterator[tuple[str, ...]]:
    yield (name,)
    for binding in entry.source.imports:
        is_plain = isinstance(binding.statement, ast.Import) and "." in binding.imported
        is_plain &= not getattr(binding.alias, "asname", None)
        parts = binding.imported.split(".") if is_plain else [binding.name]
        if binding.name != "*":
            yield from ((binding.name,), (*parts, name))


def _is_always_set(group: ConfigGroup, entry: Entry) -> bool:
    """Whether each config has been given this entry by the time it is handed over."""
    return all(
        any(
            write.holder is entry.holder
            and write.order < sink.order
            and write.branches in (write.table.branches, sink.branches[: len(write.branches)])
            and write.table in reachable([config], lambda table: table.bases)
            for write in config.written(entry.key)
        )
        for sink in group.sinks or group.exits
        for config in sink.configs
    )


def _has_search(values: Values, seen: set[object]) -> bool:
    fresh = [value for value in values if value not in seen]
    seen.update(fresh)
    inner = [join(*items.slots) for items in only(Items, fresh)]
    inner += [t.all_values() for t in only(Table, fresh) if t.kind is Kind.DICT]
    return bool(only(Search, fresh)) or any(_has_search(one, seen) for one in inner)
