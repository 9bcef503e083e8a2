"""Which class a config's `custom_model` names, and what keeps a config on the old stack."""

from __future__ import annotations

from dataclasses import dataclass

from migrate import codes
from migrate.codes import Finding
from migrate.configs.groups import ConfigGroup
from migrate.configs.trace.record import Call, Trace
from migrate.configs.trace.values import (
    Constant,
    TracedClass,
    Values,
    choices,
    external_bases,
    is_unset,
    join,
    only,
    strings,
)
from migrate.models.analysis.models import Models, Status
from rlmodule_rnn.algorithms import ANY, REMOVED, TRAIN_PORTS, no_ports_message, removal_message


@dataclass(frozen=True)
class Choice:
    """What `custom_model` may be."""

    classes: tuple[TracedClass, ...]
    #: Names that nothing registers.
    missing: tuple[str, ...]
    #: It may also be something else: a name from the command line, or no custom model.
    is_vague: bool


class ModelClasses:
    def __init__(self, models: Models, trace: Trace) -> None:
        self.project = models.project
        self._status = {model.cls.node: model.status for model in models.by_class.values()}
        self._refusals = {model.cls.node: model.refusal for model in models.by_class.values()}
        self.has_ports = Status.PORTED in self._status.values()
        self.registrations: dict[str, list[Call]] = {}
        #: Some registration has a name that is not known.
        self.has_computed_names = False
        for call in trace.registrations:
            names = call.values("model_name", 0)
            self.has_computed_names |= len(only(Constant, names)) < len(names) or not names
            for name in strings(names):
                self.registrations.setdefault(name, []).append(call)

    def is_ported(self, cls: TracedClass) -> bool:
        return self._status.get(cls.node) is Status.PORTED

    def is_legacy(self, cls: TracedClass) -> bool:
        return self._status.get(cls.node) in (Status.REFUSED, Status.PORTABLE)

    def is_for_tensorflow(self, cls: TracedClass) -> bool:
        return getattr(self._refusals.get(cls.node), "code", "") == codes.TENSORFLOW

    def named_by(self, values: Values) -> Choice:
        found: Values = ()
        missing = []
        for value in choices(values):
            name = value.value if isinstance(value, Constant) else None
            if not isinstance(name, str):
                found += (value,)
            elif calls := self.registrations.get(name):
                found += join(*(call.values("model_class", 1) for call in calls))
            elif name and "." not in name and not self.has_computed_names:
                missing.append(name)
            else:
                found += (value,)
        classes = {cls.node: cls for cls in only(TracedClass, found)}
        is_vague = len(only(TracedClass, found)) < len(found)
        return Choice(tuple(classes.values()), tuple(missing), is_vague)

    def refusals(self, group: ConfigGroup) -> list[Finding]:
        """Why the config is left as it is, if it is."""
        if group.algorithms <= REMOVED.keys():
            message = removal_message(min(group.algorithms))
            code = codes.REMOVED_ALGORITHM
            at_sinks = [sink.source.finding(sink.place, code, message) for sink in group.sinks]
            return at_sinks or [entry.finding(code, message) for entry in group.entries[:1]]
        writes = [
            entry for entry in group.model_writes("custom_model") if not is_unset(entry.values)
        ]
        reasons = [self.why_unusable(entry.values, group.algorithms) for entry in writes]
        pairs = zip(writes, reasons, strict=True) if all(reasons) else ()
        return [entry.finding(codes.CUSTOM_MODEL_CONFIG, reason) for entry, reason in pairs]

    def why_unusable(self, custom_model: Values, algorithms: frozenset[str]) -> str:
        if algorithms.isdisjoint({ANY, *TRAIN_PORTS}):
            return no_ports_message(min(algorithms))
        classes = self.named_by(custom_model).classes
        if classes and all(map(self.is_legacy, classes)):
            return f"{classes[0].node.name} is not ported, so this config is left as it is"
        bases = {name.rpartition(".")[2] for cls in classes for name in external_bases(cls)}
        if algorithms == {"SAC"} and classes and "SACTorchModel" not in bases:
            return (
                f"SAC cannot train {classes[0].node.name} by itself; name it in "
                "`policy_model_config` or `q_model_config`, or use `recurrent_sac_spec`"
            )
        return ""
