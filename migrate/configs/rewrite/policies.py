"""Drops RLlib's own Policy classes from `policies`, and mends mapping functions' signatures."""

from __future__ import annotations

import ast
import re

from migrate.configs.families import Family
from migrate.configs.rewrite.script import Scripts
from migrate.configs.trace.values import External, Function, Items, join, only

_BUILT_IN = re.compile(r"ray\.rllib\.(agents|algorithms)\..*(TorchPolicy|TF\d?Policy|PolicyGraph)$")


def has_built_in_class(policy: Items) -> bool:
    return all(isinstance(v, External) and _BUILT_IN.match(v.name) for v in policy.slots[0])


def mapping_functions(family: Family) -> list[Function]:
    given = join(*map(family.values, family.writes("policy_mapping_fn")))
    return list({function.node: function for function in only(Function, given)}.values())


def parameters_of(function: Function) -> list[ast.arg]:
    arguments = function.node.args
    return [*arguments.posonlyargs, *arguments.args][function.receiver is not None :]


def is_used(function: Function, parameter: ast.arg) -> bool:
    return any(getattr(node, "id", None) == parameter.arg for node in ast.walk(function.node))


def rewrite_policies(family: Family, scripts: Scripts) -> None:
    for policy in family.policies:
        if policy.source and (node := policy.nodes[0]) and has_built_in_class(policy):
            scripts[policy.source].replace(scripts[policy.source].span(node), "None")
    for function in mapping_functions(family):
        _take_agent_and_episode(function, scripts)


def _take_agent_and_episode(function: Function, scripts: Scripts) -> None:
    """RLlib now passes those two, and `worker=None` only while it looks for spaces."""
    arguments, script = function.node.args, scripts[function.frame.source]
    parameters = parameters_of(function)
    required = parameters[: max(len(parameters) - len(arguments.defaults), 0)]
    if len(parameters) == 1 and not (arguments.vararg or arguments.kwonlyargs):
        last = arguments.defaults[-1] if arguments.defaults else parameters[0]
        script.wrap(last, "", ", episode=None" + ("" if arguments.kwarg else ", **kwargs"))
    for parameter in required[2:]:
        script.wrap(parameter, "", " = None" if parameter.annotation else "=None")
