"""Configs and registrations that the new stack rejects or ignores."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from migrate import codes
from migrate.analysis import old_stack
from migrate.analysis.models import Models, Status
from migrate.analysis.reach import Reach
from migrate.codes import Finding

_SETTINGS = {
    "custom_model": codes.CUSTOM_MODEL_CONFIG,
    "custom_action_dist": codes.ACTION_DISTRIBUTION,
}


def check(models: Models) -> Iterator[Finding]:
    project = models.project
    ports = [model.cls for model in models.inside(Status.PORTED)]
    if not ports:
        return
    for cls in models.graph:
        is_distribution = any(
            (old_stack.is_old_stack(name) and "action_dist" in name)
            or name.endswith(".ActionDistribution")
            for name in cls.externals
            if name.startswith("ray.")
        )
        if is_distribution and cls.source.path in project.files:
            message = f"{cls.name} is an old-stack action distribution"
            yield Finding(cls.source.path, cls.node.lineno, codes.ACTION_DISTRIBUTION, message)

    reach = Reach(project, ports)
    for source in project.sources():
        if not any(key in source.text for key in _SETTINGS):
            continue
        nodes = list(ast.walk(source.tree))
        # The old dict may be handed to a spec unchanged.
        has_spec = "RLModuleSpec" in source.text
        for key, line in (setting for node in nodes for setting in _settings(node)):
            if key == "custom_model" and (has_spec or reach.covers(source, line)):
                continue
            yield Finding(source.path, line, _SETTINGS[key], f"this config sets {key}")
        for node in nodes:
            if isinstance(node, ast.Attribute) and node.attr == "register_custom_action_dist":
                message = "the new stack does not use registered action distributions"
                yield Finding(source.path, node.lineno, codes.ACTION_DISTRIBUTION, message)


def _settings(node: ast.AST) -> Iterator[tuple[str, int]]:
    pairs: list[tuple[object, ast.expr]] = []
    if isinstance(node, ast.Dict):
        pairs = [
            (getattr(k, "value", None), v) for k, v in zip(node.keys, node.values, strict=True)
        ]
    elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Subscript):
        pairs = [(getattr(node.targets[0].slice, "value", None), node.value)]
    elif isinstance(node, ast.keyword):
        pairs = [(node.arg, node.value)]
    for key, value in pairs:
        if isinstance(key, str) and key in _SETTINGS and getattr(value, "value", True):
            yield key, value.lineno
