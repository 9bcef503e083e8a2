"""Translates the exploration and the replay buffer of an old off-policy config."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.dqn import DQNConfig

from rlmodule_rnn._old_stack.decisions import is_episode_buffer, kind_name
from rlmodule_rnn._old_stack.sac import networks_in
from rlmodule_rnn._old_stack.table import TABLE, UNSET, UNSUPPORTED, same
from rlmodule_rnn._ray import has_search, search_choices
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.upgrade.search_spaces import for_each_choice

_EPSILON = {
    "initial_epsilon": 1.0,
    "final_epsilon": 0.02,
    "warmup_timesteps": 0,
    "epsilon_timesteps": 10_000,
}
#: Ray 1 had these beside `replay_buffer_config`, and then inside it.
_BUFFER_KEYS = {key: row.buffer_key for key, row in UNSUPPORTED.items() if row.buffer_key}
#: Keys of the buffer that are now settings of the algorithm.
_MOVED_OUT = {
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "replay_burn_in": "burn_in_len",
}
_RATES = {
    "actor_learning_rate": "actor_lr",
    "critic_learning_rate": "critic_lr",
    "entropy_learning_rate": "alpha_lr",
}
_PRIORITIES = {"alpha": 0.6, "beta": 0.4}


def translate_off_policy(
    settings: dict[str, Any], algorithm: str, defaults: AlgorithmConfig, is_dump: bool
) -> None:
    """Replace, in `settings`, those that the table marks as translated for `algorithm`."""
    given = {}
    for key, row in UNSUPPORTED.items():
        if algorithm in row.translated:
            if (value := settings.pop(key, None)) is not None and not same(value, UNSET):
                if row.limits and not all(
                    isinstance(x, dict) for x in search_choices(value) or [value]
                ):
                    raise ValueError(f"`{key}` holds {value!r} where a dict belongs. {row.advice}")
                given[key] = value
    if exploration := given.pop("exploration_config", None):
        settings["epsilon"] = for_each_choice(exploration, "exploration_config", _epsilon)
    for key in (*networks_in(given), "optimization", "train_batch_size"):
        if is_dump and same(given.get(key), getattr(defaults, key, UNSET)):
            del given[key]  # Nobody chose it, so it must not override the setting's new name.
    if networks := {key: given.pop(key) for key in networks_in(given)}:
        settings["model"] = {**settings.get("model", {}), **networks}
    rates = {**given.pop("optimization", {}), **given.pop("optimization_config", {})}
    settings |= {new: rates[old] for old, new in _RATES.items() if old in rates}
    if "train_batch_size" in given:  # SAC now reads only the other.
        settings.setdefault("train_batch_size_per_learner", given.pop("train_batch_size"))
    if burn_in := given.pop("burn_in", None):
        settings["burn_in_len"] = burn_in
    if given:
        inner = given.pop("replay_buffer_config", {})
        settings["replay_buffer_config"] = for_each_choice(
            inner, "replay_buffer_config", lambda one: _buffer(one | given, settings, defaults)
        )


def _epsilon(exploration: Mapping[str, Any]) -> Any:
    """The schedule of an `EpsilonGreedy` with these settings over DQN's old defaults."""
    if schedule := exploration.get("epsilon_schedule"):
        points = [list(point) for point in schedule["endpoints"]]
        outside = schedule.get("outside_value")
        if outside is not None and not same(outside, points[-1][1]):
            # It holds from the last point on.
            steps, values = zip(*points, strict=True)
            before_end = [steps[-1] - 1, float(np.interp(steps[-1] - 1, steps, values))]
            points[-1:] = [before_end, [steps[-1], outside]]
        if points[0][0] > 0:
            before = points[0][1] if outside is None else outside
            points[:0] = [[0, before], [points[0][0] - 1, before]]
        return points
    first, last, warmup, steps = (exploration.get(key, x) for key, x in _EPSILON.items())
    if warmup and has_search([warmup, steps]):
        raise ValueError(
            "`warmup_timesteps` and `epsilon_timesteps` add up, so neither can be a search space. "
            "Search over whole `epsilon` schedules instead."
        )
    if warmup:
        return [[0, first], [warmup, first], [warmup + steps, last]]
    return [[0, first], [steps, last]] if steps else last


def _buffer(
    old: dict[str, Any], settings: dict[str, Any], defaults: AlgorithmConfig
) -> dict[str, Any]:
    old = {key: value for key, value in old.items() if value is not None and not same(value, UNSET)}
    for key in old.keys() & _MOVED_OUT.keys():
        if old[key] or key == "learning_starts":
            settings[_MOVED_OUT[key]] = old[key]
    new = {k: v for k, v in old.items() if k not in (*TABLE["old_buffer_keys"], *_BUFFER_KEYS)}
    new |= {name: old[key] for key, name in _BUFFER_KEYS.items() if key in old}
    kind = old.get("type", defaults.replay_buffer_config["type"])
    if has_search([kind, old.get("prioritized_replay")]):
        raise ValueError(
            "The kind of replay buffer is a search space. Search over whole "
            "`replay_buffer_config` dicts instead."
        )
    if not is_episode_buffer(kind) or "prioritized_replay" in old:
        is_prioritized = old.get("prioritized_replay", "Prioritized" in kind_name(kind))
        kind = "PrioritizedEpisodeReplayBuffer" if is_prioritized else "EpisodeReplayBuffer"
    if "Prioritized" in kind_name(kind):
        return {**defaults.replay_buffer_config, **_PRIORITIES, **new, "type": kind}
    new = {"capacity": defaults.replay_buffer_config["capacity"], **new, "type": kind}
    return {key: value for key, value in new.items() if key not in _PRIORITIES}


def keep_old_exploration(config: AlgorithmConfig) -> None:
    """The default schedule used to end at 0.02."""
    if record_of(config).has_q_heads and same(config.epsilon, DQNConfig().epsilon):
        config.epsilon = _epsilon({})
