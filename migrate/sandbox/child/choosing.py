"""Settles the spaces to run a class with: an env's, the configured ones, or generic ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from migrate.sandbox.child import guess, serialization
from migrate.sandbox.child.envs import gym, is_multi_agent, make_env, spaces_of_env
from migrate.sandbox.child.errors import CannotCheck, NoSpaces
from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.random_env import RandomEnv
from migrate.sandbox.child.registrations import register_named
from migrate.sandbox.child.spaces import decode_spaces, describe_space

if TYPE_CHECKING:
    from gymnasium import Space


@dataclass
class ChosenSpaces:
    #: Of observations and of actions.
    spaces: tuple[Space, Space]
    origin: str
    #: None if there is none that can be played.
    env: Any = None
    notes: list[str] = field(default_factory=list)


def choose_spaces(
    cls: type, settings: dict[str, Any], loader: Loader, attempt: Callable[[Any], Any]
) -> ChosenSpaces:
    """`attempt` raises if the class cannot act in an env."""
    register_named(settings["model_config"], loader)
    file = settings.get("checkpoint") or settings.get("saved_spaces")
    saved = serialization.load(file)["spaces"] if file else []
    if saved:
        return _of_checkpoint(saved, settings, loader)
    notes = [settings["found_note"]] if "found_note" in settings else []
    try:
        chosen = _choose(cls, settings, loader, attempt)
        if "found_env" in settings and chosen.env is None:
            attempt(RandomEnv(*chosen.spaces, tame=True))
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
) -> ChosenSpaces:
    if settings.get("env"):
        env = _env(settings, loader)
        if is_multi_agent(env):
            note = "The env has several agents, so made-up episodes in the first one's spaces ran."
            return ChosenSpaces(spaces_of_env(env), settings["env"], notes=[note])
        return ChosenSpaces(spaces_of_env(env), settings["env"], env)
    if settings.get("observation_space"):
        names = {**vars(gym.spaces), "np": np, "inf": np.inf}
        spaces = eval(settings["observation_space"], names), eval(settings["action_space"], names)
        return ChosenSpaces(spaces, "[tool.migrate]")
    keys = guess.observation_keys(loader.class_nodes(cls))
    try:
        spaces = guess.find_spaces(keys, lambda o, a: attempt(RandomEnv(o, a, tame=True)))
    except Exception as error:
        raise NoSpaces from error
    return ChosenSpaces(spaces, "generic")


def _env(settings: dict[str, Any], loader: Loader) -> Any:
    try:
        return make_env(settings["env"], settings.get("env_config", {}), loader)
    except Exception as error:
        raise CannotCheck(f"the env cannot be made: {loader.explain(error)}") from None


def _of_checkpoint(saved: list[Any], settings: dict[str, Any], loader: Loader) -> ChosenSpaces:
    chosen = ChosenSpaces(decode_spaces(saved, gym.spaces), "the checkpoint")
    chosen.notes += [settings["found_note"]] if "found_note" in settings else []
    if settings.get("env"):
        try:
            env = _env(settings, loader)
        except CannotCheck as error:
            if "found_env" not in settings:
                raise
            chosen.notes.append(f"Made-up episodes ran, since {error}")
            return chosen
        ours, its = ([*map(describe_space, pair)] for pair in (chosen.spaces, spaces_of_env(env)))
        if ours == its and not is_multi_agent(env):
            chosen.env = env
        else:
            reason = "several agents" if is_multi_agent(env) else "other spaces"
            chosen.notes.append(f"{settings['env']} has {reason}, so made-up episodes ran.")
    return chosen
