"""Gives each class to check the env and the model config of the project's own configs."""

from __future__ import annotations

import ast
import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from migrate.configs.analysis import Analysis
from migrate.configs.files.read import read_data_file
from migrate.configs.runs import Run, find_runs
from migrate.configs.trace.rllib import ANY
from migrate.files.discover import discover
from migrate.files.paths import shown
from migrate.models.analysis.models import Models, is_dqn_model
from migrate.sandbox.targets import (
    BUILT_IN,
    Target,
    built_in_target,
    contents_of,
    import_location,
    surroundings,
)
from migrate.source.classes import Class
from migrate.source.index import Project

_BRING_THE_BUILT_IN = (BUILT_IN, "upgrade_config", "upgrade_experiments")


def with_found_settings(
    targets: Sequence[Target], path: Path, exclude: list[str], built_in: bool | None = False
) -> list[Target]:
    """`built_in` adds RLlib's own model as a target; None, only if a migrated config uses it."""
    analysis = Analysis(Models(project := surroundings(path, exclude)))
    files = filter(None, map(read_data_file, discover([path], exclude).data_files))
    runs = find_runs(analysis, list(files))
    classes = {(cls.source.path, cls.qualname): cls for cls in analysis.models.graph}

    own = runs.get(None, [])
    if built_in is None and own:
        is_migrated = any(map(project.mentions.of, _BRING_THE_BUILT_IN))
        built_in = is_migrated or any(map(own[0].model_config.get, ("use_lstm", "use_attention")))
    if built_in:
        around = next((t.legacy for t in targets if t.legacy), None) or contents_of(project)
        targets = [*targets, built_in_target(own[0].path if own else path, around)]

    def completed(target: Target) -> Target:
        if target.qualname == BUILT_IN:
            return _with_runs(target, own, project)
        cls = classes.get((target.path, target.qualname))
        uses = runs.get(cls.node, []) if cls else []
        target = _with_runs(target, uses, project)
        is_open = not uses or (uses[0].algorithm == ANY and not target.found_for_dqn)
        tries = [target.found, *([_heads_alone(target.found)] if uses else [])]
        if cls and is_dqn_model(cls) and is_open and _heads_alone(target.found) == {}:
            tries = [_with_heads(found, heads) for found in tries for heads in _likely_heads(cls)]
        return replace(target, found=tries[0], fallbacks=tuple(tries[1:]))

    return list(map(completed, targets))


def _with_runs(target: Target, runs: list[Run], project: Project) -> Target:
    """The best known run, and the best known under DQN if there are both kinds."""
    by_kind = {run.q_heads is not None: run for run in reversed(runs)}
    found = [_settings(project, by_kind[is_dqn]) for is_dqn in sorted(by_kind)]
    if not found:
        return target
    folders = [folder for _, own in found for folder in own]
    return replace(
        target,
        found=found[0][0],
        found_for_dqn=found[1][0] if len(found) > 1 else None,
        search_paths=list(dict.fromkeys([*target.search_paths, *folders])),
    )


def under_dqn(target: Target) -> list[Target]:
    """A second check, for a class that the project also uses under DQN."""
    if (found := target.found_for_dqn) is None:
        return []
    fallbacks = (_heads_alone(found),) * bool(target.fallbacks)
    return [replace(target, found=found, fallbacks=fallbacks, suffix=" under DQN")]


def _likely_heads(cls: Class) -> list[dict[str, Any]]:
    """DQN's defaults, and none, which a class needs whose `forward` masks its output."""
    heads: list[dict[str, Any]] = [{}, {"hiddens": [], "dueling": False}]
    forward = cls.find_method("forward")
    masks = forward and "mask" in ast.unparse(forward[1]).lower()
    return heads[::-1] if masks and not cls.find_method("get_q_value_distributions") else heads


def _heads_alone(found: dict[str, Any]) -> dict[str, Any]:
    return _with_heads({}, found.get("model_config", {}).get("q_heads"))


def _with_heads(found: dict[str, Any], heads: dict[str, Any] | None) -> dict[str, Any]:
    if heads is None:
        return found
    return found | {"model_config": found.get("model_config", {}) | {"q_heads": heads}}


def _settings(project: Project, run: Run) -> tuple[dict[str, Any], list[str]]:
    """Also the folders from which the env is imported."""
    note = f"Settings are from the config in {shown(run.path)}"
    note += "" if run.path.suffix == ".ipynb" else f":{run.line}"
    if run.unknown:
        note += f", without {', '.join(run.unknown)}, which only running it would tell"
    settings = {**run.settings, "model_config": run.model_config, "found_note": f"{note}."}
    env = run.env
    folders: list[str] = []
    if isinstance(env, tuple):
        module, folders = import_location(project, env[0])
        env = f"{module}:{env[1]}"
    if env:
        settings |= {"env": env, "env_config": run.env_config, "found_env": env}
    if run.registered_as:
        settings["env_configs"] = {run.registered_as: run.env_config}
    settings = _with_heads(settings, run.q_heads)
    # YAML also has dates and sets.
    return json.loads(json.dumps(settings, default=str, skipkeys=True)), folders
