"""Drops RLlib's own Policy classes from `policies`, and mends mapping functions' signatures."""

from __future__ import annotations

import ast
import re

from migrate.configs.groups import ConfigGroup
from migrate.configs.rewrite.script import Scripts
from migrate.configs.trace.values import External, Items, TracedFunction, join, only
from rlmodule_rnn.algorithms import ANY, old_policies

_BUILT_IN = re.compile(r"ray\.rllib\.(agents|algorithms)\..*(TorchPolicy|TF\d?Policy|PolicyGraph)$")
_WITH_Q_VALUES = re.compile(old_policies(lambda x: x.has_q_heads or x.has_q_critics) + "|SimpleQ")


def has_built_in_class(policy: Items, algorithms: frozenset[str]) -> bool:
    """A class with Q values has another network than one without, whichever algorithm holds it."""
    names = [value.name for value in only(External, policy.slots[0]) if _BUILT_IN.match(value.name)]
    has_q_values = {bool(_WITH_Q_VALUES.search(name)) for name in (*names, *algorithms)}
    return len(names) == len(policy.slots[0]) and (ANY in algorithms or len(has_q_values) == 1)


def mapping_functions(group: ConfigGroup) -> list[TracedFunction]:
    given = join(*map(group.values, group.writes("policy_mapping_fn")))
    return list({function.node: function for function in only(TracedFunction, given)}.values())


def parameters_of(function: TracedFunction) -> list[ast.arg]:
    arguments = function.node.args
    return [*arguments.posonlyargs, *arguments.args][function.receiver is not None :]


def is_used(function: TracedFunction, parameter: ast.arg) -> bool:
    return any(getattr(node, "id", None) == parameter.arg for node in ast.walk(function.node))


def rewrite_policies(group: ConfigGroup, scripts: Scripts) -> None:
    for policy in group.policies:
        if (
            policy.source
            and (node := policy.nodes[0])
            and has_built_in_class(policy, group.algorithms)
        ):
            scripts[policy.source].set(node, "None")
    for function in mapping_functions(group):
        _take_agent_and_episode(function, scripts)


def _take_agent_and_episode(function: TracedFunction, scripts: Scripts) -> None:
    """RLlib now passes those two, and `worker=None` only while it looks for spaces."""
    arguments, script = function.node.args, scripts[function.source]
    parameters = parameters_of(function)
    required = parameters[: max(len(parameters) - len(arguments.defaults), 0)]
    if len(parameters) == 1 and not (arguments.vararg or arguments.kwonlyargs):
        last = arguments.defaults[-1] if arguments.defaults else parameters[0]
        script.wrap(last, "", ", episode=None" + ("" if arguments.kwarg else ", **kwargs"))
    for parameter in required[2:]:
        script.wrap(parameter, "", " = None" if parameter.annotation else "=None")
