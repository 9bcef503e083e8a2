"""What a reader must know to judge a verdict: the old stack's quirks, and what was not shown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import Space

from migrate.verify.replay import is_for_dqn
from rlmodule_rnn._old_stack.switches import RAW_OBSERVATIONS, is_in_force
from rlmodule_rnn._util.spaces import children, leaves_by_path, place_name


def _unsorted_keys(space: Space) -> Iterator[list[str]]:
    keys = [key for key, _ in children(space, sort=False)]
    if keys != sorted(keys):
        yield keys
    for _, child in children(space, sort=False):
        yield from _unsorted_keys(child)


def quirks(recorded: dict[str, Any], obs_space: Space) -> list[str]:
    settings, notes = recorded["settings"], []
    if not is_in_force(RAW_OBSERVATIONS, settings["model_config"]):
        for path, leaf in leaves_by_path(obs_space, sort=False).items():
            if leaf.shape == (128,):
                name = place_name("obs", path)
                notes.append(
                    f"{name} has shape (128,), which the old stack took for Atari memory and "
                    "rescaled to (x - 128) / 128. So does the port."
                )
        for keys in _unsorted_keys(obs_space):
            if recorded["plain_dicts"]:
                notes.append(
                    f"Dict order: the space lists {keys} and the env returns a plain dict, so the "
                    "old stack gave the model values under the wrong keys. The port does not. "
                    "Sort the space's keys to keep the flat layout that old weights learned."
                )
            else:
                notes.append(
                    f"Dict order: the space lists {keys} unsorted. This verdict holds if the env "
                    "returns an OrderedDict; with a plain dict the old stack swapped the values."
                )
    if settings.get("observation_filter", "NoFilter") != "NoFilter":
        by = settings.get("connectors") or "`configure`, without which the new stack ignores it"
        notes.append(f"{settings['observation_filter']} was applied, on the new side by {by}.")
    return notes


def limits(recorded: dict[str, Any]) -> list[str]:
    """What equal outputs do not show here."""
    notes = []
    episodes = recorded["episodes"]
    if is_for_dqn(recorded):
        notes.append("Q values were compared, with the heads that DQN gave the model.")
    elif any(episode["values"] is None for episode in episodes):
        notes.append("There is no value function to compare.")
    elif np.ptp(np.concatenate([episode["values"] for episode in episodes])) == 0:
        notes.append("The value is the same at every step: a stub critic proves nothing.")
    logits = np.concatenate([episode["logits"] for episode in episodes])
    if (logits == logits[0]).all():
        what = "Q values" if is_for_dqn(recorded) else "logits"
        notes.append(f"The {what} are the same at every step, so their equality shows little.")
    if recorded["settings"]["model_config"].get("custom_action_dist") and not recorded.get(
        "distribution"
    ):
        notes.append("Its action distribution is not registered here, so the default one ran.")
    return notes
