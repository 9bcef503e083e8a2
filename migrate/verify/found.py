"""Gives each class to check the env and the model config of the project's own configs."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from migrate.analysis.models import Models
from migrate.configs.files.read import read_data_file
from migrate.configs.runs import Run, find_runs
from migrate.configs.survey import Survey
from migrate.project.discover import discover
from migrate.project.index import Project
from migrate.report import shown
from migrate.verify.targets import (
    BUILT_IN,
    Target,
    built_in_target,
    contents_of,
    import_location,
    surroundings,
)

_BRING_THE_BUILT_IN = (BUILT_IN, "upgrade_config", "upgrade_experiments")


def with_found_settings(
    targets: Sequence[Target], path: Path, exclude: list[str], built_in: bool | None = False
) -> list[Target]:
    """`built_in` adds RLlib's own model as a target; None, only if a migrated config uses it."""
    survey = Survey(Models(project := surroundings(path, exclude)))
    files = filter(None, map(read_data_file, discover([path], exclude).data_files))
    runs = find_runs(survey, list(files))
    nodes = {(cls.source.path, cls.qualname): cls.node for cls in survey.models.graph}

    if built_in is None and (own := runs.get(None)):
        is_migrated = any(map(project.mentions.of, _BRING_THE_BUILT_IN))
        built_in = is_migrated or any(map(own.model_config.get, ("use_lstm", "use_attention")))
    if built_in:
        around = next((t.legacy for t in targets if t.legacy), None) or contents_of(project)
        targets = [*targets, built_in_target(runs[None].path if None in runs else path, around)]

    def completed(target: Target) -> Target:
        node = nodes.get((target.path, target.qualname))
        run = runs.get(node) if node or target.qualname == BUILT_IN else None
        if run is None:
            return target
        settings, folders = _settings(project, run)
        search_paths = list(dict.fromkeys([*target.search_paths, *folders]))
        return replace(target, found=settings, search_paths=search_paths)

    return list(map(completed, targets))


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
    # YAML also has dates and sets.
    return json.loads(json.dumps(settings, default=str, skipkeys=True)), folders
