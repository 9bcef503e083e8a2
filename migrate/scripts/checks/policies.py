"""The parts of a project's own policies and algorithms that the new stack does not run."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.trace.rllib import HOMES, ray_class
from migrate.configs.trace.values import TracedClass, external_bases, literal
from migrate.models.analysis.policies import (
    POLICIES,
    called_methods,
    is_ported_policy,
    uncalled_methods,
)
from migrate.source.file import Source
from migrate.source.scopes import Function
from rlmodule_rnn._old_stack.policies import ALGORITHM_UPDATES, FUNCTIONS, unsupported_updates

_OLD_LOOPS = ("execution_plan", "_init", "_train")
#: A `training_step` with none of these only adds something to RLlib's, or is for the new stack.
_OLD_STEP = re.compile(
    r"train_one_step|learn_on_batch|synchronous_parallel_sample|_gradients\(|LEARNER_STATS|learner_stats"
)


def is_policy(cls: TracedClass) -> bool:
    names = (name for name in external_bases(cls) if name.startswith((*HOMES, POLICIES)))
    return any(name.endswith(("Policy", "PolicyV2")) for name in names)


def updates_in(source: Source) -> Iterator[ast.Call]:
    for node in ast.walk(source.tree) if "with_updates" in source.text else ():
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "with_updates":
            yield node


def check(analysis: Analysis) -> Iterator[Finding]:
    policies = list(filter(is_ported_policy, analysis.models.graph)) * analysis.is_adapted
    ported = [name for cls in policies for name in called_methods(cls)]
    for source in filter(analysis.adapts, analysis.scripts):
        keywords = (keyword for call in updates_in(source) for keyword in call.keywords)
        ported += [ast.unparse(keyword.value) for keyword in keywords if keyword.arg in FUNCTIONS]
    rest = f". These did port: {', '.join(dict.fromkeys(ported))}" * bool(ported)

    for owner, method in (found for cls in policies for found in uncalled_methods(cls)):
        message = f"{owner.name}.{method.name} is never called{rest}"
        yield owner.finding(codes.CUSTOM_POLICY, message, method)
    for cls in analysis.trace.classes:
        name = cls.node.name
        if is_policy(cls):
            runs = analysis.is_scripted(cls) or analysis.is_ported_policy(cls)
            if not (analysis.is_adapted and runs):
                yield cls.source.finding(cls.node, codes.CUSTOM_POLICY, f"{name} is a Policy")
        for node in cls.node.body if ray_class(cls) else ():
            if isinstance(node, Function) and (fault := _fault_of(analysis, cls, node)):
                message = f"{name}.{node.name} {fault}{rest}"
                yield cls.source.finding(node, codes.CUSTOM_POLICY, message)
    for source in analysis.scripts:
        for call in updates_in(source):
            if lost := _lost_updates(analysis, source, call):
                message = f"with_updates cannot run {', '.join(lost)}{rest}"
                yield Finding(source.path, call.func.end_lineno or 0, codes.CUSTOM_POLICY, message)


def _fault_of(analysis: Analysis, cls: TracedClass, method: Function) -> str | None:
    if method.name == "training_step" and _OLD_STEP.search(code := ast.unparse(method)):
        return None if "learner_group" in code else "trains on the old stack"
    names_policy = method.name == "get_default_policy_class"
    if method.name in _OLD_LOOPS or (names_policy and not analysis.adapts(cls.source)):
        return "is never called"
    return None


def _lost_updates(analysis: Analysis, source: Source, call: ast.Call) -> list[str]:
    given = {k.arg or "**" for k in call.keywords if literal(k.value) is not None}
    if not analysis.adapts(source):
        return sorted(given)
    traced = (one for one in analysis.trace.method_calls if one.node is call)
    is_algorithm = any(ray_class(value) for one in traced for value in one.receiver)
    if is_algorithm or given & ALGORITHM_UPDATES - {"name"}:
        return sorted(given - ALGORITHM_UPDATES)
    return unsupported_updates(given)
