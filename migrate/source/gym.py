"""Which interface a project's envs have, by how its code writes and calls `step`."""

from __future__ import annotations

import ast
import re
from functools import lru_cache

from migrate.source.file import Source
from migrate.source.index import Project
from migrate.source.reach import imported_sources
from migrate.source.scopes import Function, statements

OLD_GYM = "rlmodule_rnn.upgrade.gym"
#: What gym and gymnasium do not have in common.
_DIFFERS = re.compile(
    r"\bgym\.(make|core|Env|\w*Wrapper|wrappers|utils|envs\.(classic|toy)_\w+)\b"
    r"|from gym import [^#\n]*\b(make|core|Env|\w*Wrapper|wrappers|utils)\b|import gym as "
)


def imports_gym(source: Source) -> bool:
    imports = source.imports if "gym" in source.text else ()
    return any(binding.module.partition(".")[0] == "gym" for binding in imports)


@lru_cache(maxsize=4096)
def _step_widths(source: Source) -> list[int]:
    widths: list[int] = []
    for node in ast.walk(source.tree) if "step(" in source.text else ():
        if isinstance(node, Function) and node.name == "step":
            returned = (n.value for n, _ in statements(node) if isinstance(n, ast.Return))
            widths += (len(value.elts) for value in returned if isinstance(value, ast.Tuple))
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple):
            is_step = getattr(getattr(node.value, "func", None), "attr", "") == "step"
            if is_step and not any(isinstance(x, ast.Starred) for x in node.targets[0].elts):
                widths.append(len(node.targets[0].elts))
    return widths


def _has_four_values(sources: list[Source]) -> bool | None:
    """None if the code does not show it."""
    four, five = (sum(_step_widths(source).count(width) for source in sources) for width in (4, 5))
    return four > five if four or five else None


def is_of_gyms_time(project: Project) -> bool:
    """Whether it was written for a Ray whose envs had gym's old interface."""
    sources = list(project.sources())
    if any("ray.rllib.agents" in source.text or OLD_GYM in source.text for source in sources):
        return True
    return bool(_has_four_values([s for s in sources if re.search(r"gym|rllib|zoo", s.text)]))


def gym_for(project: Project, source: Source) -> str | None:
    """The package to import in the place of gym, if the file imports that."""
    if not imports_gym(source):
        return None
    if not _DIFFERS.search(source.text):
        return "gymnasium"
    is_old = _has_four_values([source])
    return OLD_GYM if (is_of_gyms_time(project) if is_old is None else is_old) else "gymnasium"


def sharing_envs(project: Project, used: list[Source]) -> list[Source]:
    """The other files with gym that must change with `used`, since the two registries differ.

    They hold an env that `used` names by its entry point, or they import one of its envs.
    """
    named = {name for s in used for name in re.findall(r"""[\w.]:(\w+)["']""", s.text)}
    classes = re.compile(rf"^(class|def) ({'|'.join(named)})\b", re.MULTILINE)
    found = imported_sources(
        project, (s for s in project.sources() if named and classes.search(s.text))
    )
    changing = set(filter(imports_gym, [*used, *found]))
    others = (source for source in project.sources() if imports_gym(source))
    return [
        source
        for source in others
        if source not in used and not changing.isdisjoint(imported_sources(project, [source]))
    ]
