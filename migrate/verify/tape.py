"""Wraps an env of either gym interface for the installed Ray, and keeps what it returned."""

from __future__ import annotations

import inspect
from collections import OrderedDict
from typing import Any

from ray.rllib.env import utils as _env_utils

from migrate.verify import recording

#: gym or gymnasium, whichever the installed Ray takes.
gym: Any = _env_utils.gym
_FIVE_VALUES = gym.__name__ == "gymnasium"


class Tape(gym.Env):
    """Plays episodes of at most the given lengths, and keeps what crosses the env's edge."""

    def __init__(self, env: Any, lengths: list[int]) -> None:
        self.env, self.lengths = env, lengths
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.episodes: list[dict[str, Any]] = []
        self.returns_plain_dicts = False

    @property
    def is_finished(self) -> bool:
        return len(self.episodes) > len(self.lengths) or (
            len(self.episodes) == len(self.lengths) and "terminated" in self.episodes[-1]
        )

    def reset(self, *, seed: Any = None, options: Any = None) -> Any:
        seed = len(self.episodes)
        parameters = inspect.signature(self.env.reset).parameters
        if "seed" in parameters or (_FIVE_VALUES and "kwargs" in parameters):
            obs = self.env.reset(seed=seed)
        else:
            obs = self.env.reset()
        if _has_info(self.observation_space, obs):
            obs = obs[0]
        self.episodes.append({"obs": [], "env_actions": [], "rewards": []})
        obs = self._keep(obs)
        return (obs, {}) if _FIVE_VALUES else obs

    def step(self, action: Any) -> Any:
        episode = self.episodes[-1]
        episode["env_actions"].append(recording.to_arrays(self.action_space, action))
        obs, reward, terminated, *truncated, _ = self.env.step(action)
        episode["rewards"].append(float(reward))
        limit = self.lengths[min(len(self.episodes), len(self.lengths)) - 1]
        is_over = bool(terminated) or any(truncated) or len(episode["rewards"]) >= limit
        if is_over:
            episode["terminated"] = bool(terminated)
        flags = (bool(terminated), is_over and not terminated) if _FIVE_VALUES else (is_over,)
        return (self._keep(obs), float(reward), *flags, {})

    def _keep(self, obs: Any) -> Any:
        self.episodes[-1]["obs"].append(recording.to_arrays(self.observation_space, obs))
        self.returns_plain_dicts |= type(obs) is dict
        return _with_arrays(self.observation_space, obs)


def _has_info(space: Any, result: Any) -> bool:
    """Whether `reset` returned gymnasium's pair, and not gym's bare observation."""
    is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    kinds = [recording.kind_of(child) for _, child in recording.children(space)]
    if is_pair and recording.kind_of(space) == "Tuple" and kinds[1:] == ["Dict"]:
        return set(result[1]) != set(space[1].spaces)
    return is_pair


def _with_arrays(space: Any, obs: Any) -> Any:
    """The old preprocessors fail on Python numbers under NumPy 2. The type of dict matters."""
    kind = recording.kind_of(space)
    if kind == "Dict":
        container = OrderedDict if isinstance(obs, OrderedDict) else dict
        return container((key, _with_arrays(space[key], value)) for key, value in obs.items())
    if kind == "Tuple":
        return tuple(_with_arrays(child, obs[i]) for i, child in recording.children(space))
    return obs if kind == "Discrete" else recording.to_arrays(space, obs)[0]
