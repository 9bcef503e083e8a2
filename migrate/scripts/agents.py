"""What a `MultiAgentEnv` of the old stack's time does not tell the new one about its agents."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.configs.rewrite.script import Scripts
from migrate.models.analysis.models import Models
from migrate.source.classes import Class, attributes_of_self
from migrate.source.scopes import last_name, statements

_SPACES = ("observation_space", "action_space")
_ONE_AGENTS = {"Box", "Discrete", "MultiBinary", "MultiDiscrete", "Tuple"}
_PARTS_OF_AN_OBSERVATION = {"action_mask", "obs", "observation", "observations"}


@dataclass(frozen=True)
class Gaps:
    cls: Class
    lists_agents: bool
    #: The spaces that are not given for each agent, and whether each is surely one agent's.
    spaces: dict[str, bool]


def is_multi_agent(cls: Class) -> bool:
    return any(
        name.startswith("ray.") and name.endswith(".MultiAgentEnv") for name in cls.externals
    )


def find_gaps(models: Models) -> Iterator[Gaps]:
    for cls in models.graph:
        is_known = all(name.startswith(("ray.", "gym", "abc.", "object")) for name in cls.externals)
        if is_multi_agent(cls) and is_known and not cls.children:
            names = frozenset().union(*(parent.defined_names for parent in cls.ancestry))
            missing = (space for space in _SPACES if space in names and f"{space}s" not in names)
            kinds = {space: _is_one_agents(cls, space) for space in missing}
            spaces = {space: bool(kind) for space, kind in kinds.items() if kind is not False}
            yield Gaps(cls, "possible_agents" in names or _is_listed_by_rllib(cls), spaces)


def _is_one_agents(cls: Class, space: str) -> bool | None:
    """None if the code does not show whether it maps agents to their spaces."""
    assignments = (n for c in cls.ancestry for n in ast.walk(c.node) if isinstance(n, ast.Assign))
    values = (n.value for n in assignments if any(last_name(t) == space for t in n.targets))
    made = next(values, None)
    if not isinstance(made, ast.Call):
        return None
    name, content = last_name(made.func), next(iter(made.args), None)
    keys = {getattr(key, "value", None) for key in getattr(content, "keys", ())}
    if name in _ONE_AGENTS or (name == "Dict" and keys & _PARTS_OF_AN_OBSERVATION):
        return True
    return False if name == "Dict" and isinstance(content, ast.DictComp) else None


def _is_listed_by_rllib(cls: Class) -> bool:
    """`MultiAgentEnv.__init__` fills in `possible_agents` from what was set before it ran."""
    for parent in cls.ancestry:
        nodes = list(ast.walk(parent.methods.get("__init__", parent.node)))
        lines = [(node.attr, node.lineno) for node in nodes if isinstance(node, ast.Attribute)]
        called = max((line for name, line in lines if name == "__init__"), default=0)
        if any(name in ("agents", "_agent_ids") and line < called for name, line in lines):
            return True
    return False


def fill_gaps(models: Models, scripts: Scripts) -> None:
    """At the end of the constructor, where the agents and the spaces are set."""
    for gaps in find_gaps(models):
        constructor = gaps.cls.methods.get("__init__")
        if constructor is None or any(
            isinstance(n, ast.Return) for n, _ in statements(constructor)
        ):
            continue
        stored = {a.attr for a in attributes_of_self(constructor) if isinstance(a.ctx, ast.Store)}
        if not (gaps.lists_agents or "_agent_ids" in stored) or not stored >= gaps.spaces.keys():
            continue
        self, lines = constructor.args.args[0].arg, []
        if not gaps.lists_agents:
            lines.append(f"{self}.possible_agents = list({self}._agent_ids)")
            if not any("agents" in parent.defined_names for parent in gaps.cls.ancestry):
                lines.append(f"{self}.agents = list({self}._agent_ids)")
        for space, is_shared in gaps.spaces.items():
            agents = f"{self}.possible_agents"
            each = f"{{a: {self}.get_{space}(a) for a in {agents}}}"
            shared = f"dict.fromkeys({agents}, {self}.{space})"
            lines.append(f"{self}.{space}s = {shared if is_shared else each}")
        script = scripts[gaps.cls.source]
        start, end = script.span(constructor.body[-1])
        if lines and script.starts_line(start):
            end += len(script.text[end:].partition("\n")[0].removesuffix("\r"))
            indent = script.indent_at(start)
            script.replace((end, end), "".join(f"\n{indent}{line}" for line in lines))
