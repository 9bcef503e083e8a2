"""Action distributions and envs that the new stack cannot use, and code that was not read."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.runs import env_maker, env_of
from migrate.models.analysis import old_stack
from migrate.models.analysis.models import Status
from migrate.scripts.agents import find_gaps, is_multi_agent
from migrate.source.classes import Class, parameters
from migrate.source.collect import reachable
from migrate.source.reach import imported_sources
from migrate.source.scopes import statements

_OLD_CODE = re.compile(
    r"ray\.rllib|rllib (train|rollout|evaluate)|custom_model|episode_reward_|sgd_|\.rollouts\("
    r"|Trainer\(|\.compute_\w*actions?\(|\.get_policy\(|tune\.(run|Tuner)|\.(build|restore)\("
)
_ENV_BASE = re.compile(r"(gym|gymnasium|pettingzoo|rlmodule_rnn\.upgrade)\..*(Env|Wrapper)$")
_WITH_STEP = re.compile(r"gymnasium\.(envs|wrappers)\.|pettingzoo\.utils\..*Wrapper")
_IN_SPACE = re.compile(r"(\w+) in self\.observation_space|self\.observation_space\.contains\((\w+)")
_MAKE_FLOAT64 = {"np.zeros", "np.ones", "np.empty", "np.random.rand", "np.random.random"}


def check(analysis: Analysis) -> Iterator[Finding]:
    models, project = analysis.models, analysis.models.project
    ports = [model.cls.source for model in models.inside(Status.PORTED)]
    used = set(imported_sources(project, [*ports, *analysis.scripts]))
    for cls in models.graph:
        of_ray = [name for name in cls.externals if name.startswith("ray.")]
        if any(map(_is_distribution, of_ray)):
            message = f"{cls.name} is an old-stack action distribution"
            yield cls.finding(codes.ACTION_DISTRIBUTION, message)
        is_env = any(map(_ENV_BASE.match, cls.externals))
        if is_multi_agent(cls) or (is_env and cls.source in used):
            # A base class with the new interface would be called in the old one.
            has_new_base = any(_WITH_STEP.match(name) for name in cls.externals)
            yield from _old_interface(cls) if has_new_base or not analysis.is_adapted else ()
            yield from _wide_observations(cls)
    yield from () if analysis.is_adapted else _undeclared_agents(analysis)

    for call in analysis.trace.calls:
        if call.name.endswith(".ModelCatalog.register_custom_action_dist"):
            message = "the new stack does not use the distributions of `ModelCatalog`"
            yield call.source.finding(call.node, codes.ACTION_DISTRIBUTION, message)
    for source in analysis.trace.given_up:
        yield Finding(source.path, 1, codes.OVER_LIMIT, "too deeply nested to follow its configs")
    for source in project.sources():
        for cell, kind, text in source.notebook.left_out if source.notebook else ():
            if source.notebook and (old := _OLD_CODE.search(text)):
                line = source.notebook.first_line_of(cell)
                if f"ignore[{codes.UNREAD_CODE}]" not in text:
                    yield Finding(source.path, line, codes.UNREAD_CODE, f"{kind} has `{old[0]}`")


def _is_distribution(name: str) -> bool:
    is_old = old_stack.is_old_stack(name) and "action_dist" in name
    return is_old or name.endswith(".ActionDistribution")


def _old_interface(cls: Class) -> Iterator[Finding]:
    # PettingZoo's `last` returns what `step` does elsewhere.
    in_turns = any(name.endswith(".AECEnv") for name in cls.externals)
    reset, step = cls.methods.get("reset"), cls.methods.get("last" if in_turns else "step")
    if reset and not reset.args.kwarg:
        if "seed" not in (*parameters(reset), *(arg.arg for arg in reset.args.kwonlyargs)):
            yield cls.finding(codes.OLD_STYLE_ENV, f"{cls.name}.reset takes no seed", reset)
            return
    for node, _ in statements(step) if step else ():
        if isinstance(node, ast.Return) and len(getattr(node.value, "elts", ())) == 4:
            message = f"{cls.name}.{'last' if in_turns else 'step'} returns four values"
            yield cls.finding(codes.OLD_STYLE_ENV, message, node)
            return


def _wide_observations(cls: Class) -> Iterator[Finding]:
    """Float64 arrays in a value that the env asserts to be in its observation space."""
    if ".float64" in cls.source.text or "assert" not in cls.source.text:
        return
    for method in cls.methods.values():
        body = [node for node, _ in statements(method)]
        tests = (ast.unparse(node.test) for node in body if isinstance(node, ast.Assert))
        checked = {name for test in tests for pair in _IN_SPACE.findall(test) for name in pair}
        for node in body:
            if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in checked:
                for part in reachable(
                    [node.value], lambda x: x.values if isinstance(x, ast.Dict) else ()
                ):
                    if isinstance(part, ast.Call) and len(part.args) + len(part.keywords) == 1:
                        if (name := ast.unparse(part.func)) in _MAKE_FLOAT64:
                            yield cls.finding(codes.WIDE_OBSERVATION, f"{name} makes float64", part)


def _undeclared_agents(analysis: Analysis) -> Iterator[Finding]:
    for gaps in find_gaps(analysis.models):
        missing = ["possible_agents"] * (not gaps.lists_agents)
        missing += [f"{space}s" for space, is_shared in gaps.spaces.items() if is_shared]
        if missing:
            cls = gaps.cls
            message = f"{cls.name} does not set {', '.join(missing)}"
            yield cls.finding(codes.UNLISTED_AGENTS, message)
    envs = {cls.node for cls in analysis.models.graph if is_multi_agent(cls)}
    for group in analysis.groups:
        if not group.is_finished or group.is_open or group.writes("policies", "policy_graphs"):
            continue
        for sink in group.sinks:
            made = env_maker(analysis, env_of(sink))
            if getattr(made, "node", None) in envs:
                message = "the env has several agents, and this config has no `policies`"
                yield sink.source.finding(sink.place, codes.UNLISTED_AGENTS, message)
