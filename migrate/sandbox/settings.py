"""The env, spaces and config of each class: from the flags, `[tool.migrate]` or the project."""

from __future__ import annotations

import difflib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from migrate.codes.errors import MigrateError
from migrate.configs.q_heads import q_heads_in
from migrate.files.data import read_mapping, read_tool_table
from migrate.sandbox.checkpoints import module_folders
from rlmodule_rnn._old_stack.switches import from_old_model, with_switches_of
from rlmodule_rnn.algorithms import algorithm_named

#: What a table may hold, and of which type.
_KEYS: dict[str, Any] = {
    "env": str,
    "env_config": dict,
    "model_config": (dict, str),
    "observation_space": str,
    "action_space": str,
    "observation_filter": str,
    "connectors": str,
    "script": str,
    "normalize_actions": bool,
    "clip_actions": bool,
    "timeout": (int, float),
    "memory_limit": (int, float),
}
#: Those that an old config has too.
_RUN_KEYS = ("env", "env_config", "observation_filter", "normalize_actions", "clip_actions")
_SPACES = ("observation_space", "action_space")


def read_config_file(path: Path) -> dict[str, Any]:
    """The old `model` dict itself, or a whole config or Tune experiment."""
    content = read_mapping(path)
    for experiment in (content, *content.values()):
        if isinstance(experiment, dict) and isinstance(experiment.get("config"), dict):
            if "run" in experiment or "model" in experiment["config"]:
                content = {**experiment, **experiment["config"]}
                content.setdefault("model", {})
                break
    known = {k: v for k, v in content.items() if k in _RUN_KEYS and isinstance(v, _KEYS[k])}
    if isinstance(content.get("model"), dict):
        model = with_switches_of(content, from_old_model(content["model"]), content.get("run"))
    else:
        model = {k: v for k, v in content.items() if k not in known}
    return {**known, "model_config": _heads_in(content) | model}


def _heads_in(config: dict[str, Any]) -> dict[str, Any]:
    """`q_heads` for a config of DQN's, and None under that key if it names another algorithm."""
    run = config.get("run")
    algorithm = algorithm_named(run) if isinstance(run, str) else None
    # In a `model` dict, a list under `hiddens` is more likely a custom model's own option.
    is_own = config.get("hiddens") and not config.keys() & {"model", "run", "dueling", "double_q"}
    heads = None if is_own else q_heads_in(config, algorithm)
    return {"q_heads": heads} if algorithm or heads is not None else {}


def _checked(table: object, place: str, folder: Path) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise MigrateError(f"{place} must be a table.")
    settings = {key.replace("-", "_"): value for key, value in table.items()}
    for key, value in settings.items():
        if key not in _KEYS:
            nearest = difflib.get_close_matches(key, _KEYS, n=1, cutoff=0)[0]
            raise MigrateError(f"{place} has the unknown key {key!r}. Did you mean {nearest!r}?")
        if not isinstance(value, _KEYS[key]):
            raise MigrateError(f"{place}: {key} cannot be a {type(value).__name__}.")
    if (_SPACES[0] in settings) != (_SPACES[1] in settings):
        raise MigrateError(f"{place} needs both observation_space and action_space, or neither.")
    if isinstance(settings.get("model_config"), str):
        settings = {**read_config_file(folder / settings.pop("model_config")), **settings}
    return settings


@dataclass(frozen=True)
class Settings:
    #: The folder of `pyproject.toml`, from which its env can be imported.
    folder: Path | None
    general: dict[str, Any]
    by_class: dict[str, dict[str, Any]]
    flags: dict[str, Any]
    checkpoint: Path | None = None
    #: The training command, from --script or `[tool.migrate]`.
    script: str | None = None

    def for_class(self, qualname: str, found: dict[str, Any]) -> dict[str, Any]:
        """What the user says goes before what was `found` in the project's configs."""
        layers = (self.general, self.by_class.get(qualname, {}), self.flags)
        given = {key for layer in layers for key in layer}
        merged: dict[str, Any] = {"model_config": {}}
        is_old = self.checkpoint and not module_folders(self.checkpoint)
        if not (is_old or ("model_config" in given and given & {"env", *_SPACES})):
            merged |= found
        if given & {"env", *_SPACES}:
            merged.pop("found_env", None)
        for layer in layers:
            if "env" in layer or _SPACES[0] in layer:
                if "env" in merged and layer.get("env") != merged["env"]:
                    merged.pop("env_config", None)
                for key in ("env", *_SPACES):
                    merged.pop(key, None)
            merged |= layer
        if merged.get("env") in (by_name := merged.pop("env_configs", {})):
            merged.setdefault("env_config", by_name[merged["env"]])
        # That a class is used under DQN holds whichever `model` dict it is given.
        model = merged["model_config"]
        known = {} if is_old else found.get("model_config", {})
        heads = (known | _heads_in(model) | model).get("q_heads")
        merged["model_config"] = {key: value for key, value in model.items() if key != "q_heads"}
        if heads not in (None, False):
            merged["model_config"]["q_heads"] = heads
        try:
            return json.loads(json.dumps(merged))
        except (TypeError, ValueError) as error:
            raise MigrateError(f"The config of {qualname} must be plain data: {error}") from None


def load_settings(
    path: Path,
    env: str | None,
    model_config: Path | None,
    timeout: float | None = None,
    checkpoint: Path | None = None,
    script: str | None = None,
) -> Settings:
    is_by_hand = bool(env or model_config or checkpoint)
    if script is not None and is_by_hand:
        raise MigrateError(
            "--script finds the env and the model config itself, so it excludes --env, "
            "--model-config and --checkpoint."
        )
    flags = read_config_file(model_config) if model_config else {}
    flags |= {
        key: value for key, value in (("env", env), ("timeout", timeout)) if value is not None
    }
    for folder in (path, *path.parents):
        file = folder / "pyproject.toml"
        table = read_tool_table(file) if file.is_file() else None
        if table is not None:
            place = f"[tool.migrate] in {file}"
            classes = table.pop("classes", {})
            by_class = {
                name: _checked(own, f"{place}, class {name}", folder)
                for name, own in classes.items()
            }
            general = _checked(table, place, folder)
            own = general.pop("script", None)
            script = own if script is None and folder == path and not is_by_hand else script
            return Settings(folder, general, by_class, flags, checkpoint, script)
    return Settings(None, {}, {}, flags, checkpoint, script)
