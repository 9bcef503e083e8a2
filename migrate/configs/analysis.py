"""The configs of a project, in one state of its files."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cached_property

from migrate.configs.groups import ConfigGroup, find_groups
from migrate.configs.model_classes import ModelClasses
from migrate.configs.results import named_keys
from migrate.configs.trace.project import trace_project
from migrate.configs.trace.record import Call, Trace
from migrate.configs.trace.values import External, Table, TracedClass, external_bases, only, strings
from migrate.models.analysis.models import Models
from migrate.models.analysis.old_stack import RUNTIME
from migrate.models.analysis.policies import POLICIES, STOCK
from migrate.models.analysis.upgraded import is_scripted_policy
from migrate.source.file import Source
from migrate.source.scopes import last_part
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn.algorithms import ANY, GROUPS, IN_RLLIB

#: `upgrade_config` alone, or with R2D2, is also what a project without the adapter has.
_ADAPTED = re.compile(
    r"written_for=|from rlmodule_rnn\.upgrade import (\([^)]*|.*)"
    rf"\b(Algorithm|{'|'.join(sorted(IN_RLLIB))}|DefaultCallbacks|Policy|upgrade_algorithm)\b"
)


@dataclass(eq=False)
class Analysis:
    models: Models

    @cached_property
    def trace(self) -> Trace:
        return trace_project(self.models.project)

    @cached_property
    def groups(self) -> list[ConfigGroup]:
        """Those with a line in the files being migrated."""
        files = self.models.project.files
        return [
            group
            for group in find_groups(self.trace)
            if any(sink.source.path in files for sink in group.sinks)
            or any(entry.source.path in files for entry in group.entries)
            or any(call.source.path in files for call in group.builder_calls)
        ]

    @cached_property
    def classes(self) -> ModelClasses:
        return ModelClasses(self.models, self.trace)

    @cached_property
    def scripts(self) -> list[Source]:
        """The traced files that use RLlib."""
        handing = {h.source for f in self.groups if f.is_for_rllib for h in f.sinks}
        return [
            source
            for source in self.trace.sources
            if source.path in self.models.project.files
            and (source in handing or "rllib" in source.text or "rlmodule_rnn" in source.text)
        ]

    @cached_property
    def is_adapted(self) -> bool:
        """Whether the project runs on the algorithms of `rlmodule_rnn.upgrade`."""
        return any(_ADAPTED.search(source.text) for source in self.models.project.sources())

    def is_scripted(self, policy: object) -> bool:
        if isinstance(policy, TracedClass):
            return any(c.node is policy.node and is_scripted_policy(c) for c in self.models.graph)
        return policy == External("rlmodule_rnn.upgrade.RandomPolicy")

    def is_ported_policy(self, policy: object) -> bool:
        """One base is enough, since a script may choose it by framework."""
        bases = (name for name in external_bases(policy) if name.startswith(POLICIES))
        return any(last_part(name) in STOCK for name in bases)

    def calls_training_hooks(self, callbacks: object) -> bool:
        """Whether each algorithm that gets these callbacks may run an old policy."""
        groups = [group for group in self.groups if group.is_for_rllib]
        own = [g for g in groups if any(callbacks in w.values for w in g.writes("callbacks"))]
        names = {name for group in own or groups for name in group.algorithms}
        return self.is_adapted and names <= {*GROUPS["on_policy"], ANY}

    @cached_property
    def distributions(self) -> set[object]:
        """The registered names of ported ones. None stands for a name that is computed."""
        calls = (c for c in self.trace.calls if c.name == f"{RUNTIME}.register_custom_action_dist")
        return {next(iter(strings(c.values("action_dist_name", 0))), None) for c in calls}

    def adapts(self, source: Source) -> bool:
        return self.is_adapted and source not in self._not_adapted

    @cached_property
    def _not_adapted(self) -> set[Source]:
        handing = [(f, h) for f in self.groups if f.is_for_rllib for h in f.sinks]
        others = {h.source for f, h in handing if h.node and not (f.is_upgraded or f.is_built)}
        return others | self.without_old_configs({h.source for f, h in handing if f.is_upgraded})

    @cached_property
    def has_new_configs(self) -> bool:
        """Whether some config was written for the new stack, and not by `migrate`."""
        return any(group.is_for_new_stack and not group.is_finished for group in self.groups)

    def without_old_configs(self, upgrading: set[Source]) -> set[Source]:
        """Beside configs for the new stack, an algorithm in any other file may be for those."""
        sources = self.models.project.sources() if self.has_new_configs else ()
        return set(sources) - upgrading

    @property
    def shows_old_stack(self) -> bool:
        groups = (f for f in self.groups if f.is_for_rllib and not f.is_upgraded)
        return (
            any(group.shows_old_stack and not group.is_for_new_stack for group in groups)
            or any("ray.rllib.agents" in source.text for source in self.trace.sources)
            or any(call.name.startswith("ray.") for call in self.trace.registrations)
            or bool(named_keys(self.trace))
            or any(map(_is_given_old_settings, self.trace.calls))
        )

    @cached_property
    def upgrades_at_run_time(self) -> bool:
        """Whether a config that is loaded or computed goes through `upgrade_config`."""
        return any(group.is_upgraded and group.is_open for group in self.groups)


def _is_given_old_settings(call: Call) -> bool:
    """A call of Tune whose algorithm cannot be seen has no sink."""
    keys = {key for table in only(Table, call.values("config")) for key in table.names()}
    return bool(call.spread and keys & (known.OLD_KEYS - known.COMMON_WORDS))
