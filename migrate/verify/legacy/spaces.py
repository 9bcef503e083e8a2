"""Settles the spaces to run a class with: an env's, the configured ones, or generic ones."""

from __future__ import annotations

import ast
import inspect
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from migrate.verify import recording
from migrate.verify.child import CannotCheck
from migrate.verify.legacy import envs, guess
from migrate.verify.loader import Loader
from migrate.verify.made_up import MadeUpEnv
from migrate.verify.tape import gym


@dataclass
class Chosen:
    observation_space: Any
    action_space: Any
    origin: str
    #: None if there is none that can be played.
    env: Any = None
    notes: list[str] = field(default_factory=list)


class NoSpaces(Exception):
    """Its cause is the model's error on generic spaces."""

    @staticmethod
    def as_result(error: BaseException, loader: Loader) -> dict[str, Any]:
        """A job's result for this or any other error."""
        cause = (isinstance(error, NoSpaces) and error.__cause__) or error
        advice = ". No generic spaces fit: give --env, and --model-config if it has options"
        return {
            "error": loader.explain(cause) + ("" if cause is error else advice),
            "abstract": isinstance(cause, NotImplementedError) or "abstract" in str(cause),
        }


def choose_spaces(
    cls: type, settings: dict[str, Any], loader: Loader, attempt: Callable[[Any], Any]
) -> Chosen:
    """`attempt` raises if the class cannot act in an env."""
    saved = recording.load(settings["checkpoint"])["spaces"] if "checkpoint" in settings else []
    if saved:
        return _of_checkpoint(saved, settings, loader)
    notes = [settings["found_note"]] if "found_note" in settings else []
    try:
        chosen = _choose(cls, settings, loader, attempt)
        if "found_env" in settings and chosen.env is None:
            attempt(MadeUpEnv(chosen.observation_space, chosen.action_space, tame=True))
    except Exception as error:
        if "found_env" not in settings:
            raise
        # Nobody asked for this env, and the class may be that of another of its agents.
        reason = str(error) if isinstance(error, CannotCheck) else loader.explain(error)
        notes.append(f"Its env, {settings['env']}, was of no use: {reason}")
        chosen = _choose(cls, {**settings, "env": None}, loader, attempt)
    if notes and chosen.origin == "generic" and "found_env" not in settings:
        notes.append("Only running it would tell its env. Give --env or --checkpoint to use that.")
    chosen.notes[:0] = notes
    return chosen


def _choose(
    cls: type, settings: dict[str, Any], loader: Loader, attempt: Callable[[Any], Any]
) -> Chosen:
    if settings.get("env"):
        env = _env(settings, loader)
        obs_space, action_space = envs.spaces_of(env)
        if envs.is_multi_agent(env):
            note = "The env has several agents, so made-up episodes in the first one's spaces ran."
            return Chosen(obs_space, action_space, settings["env"], notes=[note])
        return Chosen(obs_space, action_space, settings["env"], env)
    if settings.get("observation_space"):
        names = {**vars(gym.spaces), "np": np, "inf": np.inf}
        obs_space, action_space = (
            eval(settings[key], names) for key in ("observation_space", "action_space")
        )
        return Chosen(obs_space, action_space, "[tool.migrate]")
    keys = guess.observation_keys(_class_trees(cls, loader))
    try:
        obs_space, action_space = guess.find_spaces(
            keys, lambda o, a: attempt(MadeUpEnv(o, a, tame=True))
        )
    except Exception as error:
        raise NoSpaces from error
    return Chosen(obs_space, action_space, "generic")


def _env(settings: dict[str, Any], loader: Loader) -> Any:
    try:
        return envs.make_env(settings["env"], settings.get("env_config", {}))
    except Exception as error:
        raise CannotCheck(f"the env cannot be made: {loader.explain(error)}") from None


def _of_checkpoint(saved: list[Any], settings: dict[str, Any], loader: Loader) -> Chosen:
    obs_space, action_space = (recording.decode_space(entry, gym.spaces) for entry in saved)
    chosen = Chosen(obs_space, action_space, "the checkpoint")
    if settings.get("env"):
        env = _env(settings, loader)
        ours, its = (
            list(map(recording.describe_space, pair))
            for pair in ((obs_space, action_space), envs.spaces_of(env))
        )
        if ours == its and not envs.is_multi_agent(env):
            chosen.env = env
        else:
            reason = "several agents" if envs.is_multi_agent(env) else "other spaces"
            chosen.notes.append(f"{settings['env']} has {reason}, so made-up episodes ran.")
    return chosen


def _class_trees(cls: type, loader: Loader) -> list[ast.ClassDef]:
    trees = []
    for base in inspect.getmro(cls):
        file = os.path.realpath(getattr(sys.modules.get(base.__module__), "__file__", None) or "")
        if file in loader.sources:
            nodes = ast.walk(ast.parse(Path(loader.sources[file]).read_bytes()))
            trees += [n for n in nodes if isinstance(n, ast.ClassDef) and n.name == base.__name__]
    return trees
