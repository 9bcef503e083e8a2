"""The user's env, or a made-up one, behind one interface that keeps what it returned."""

from __future__ import annotations

import importlib
import inspect
import re
from collections import OrderedDict
from typing import Any

import numpy as np
from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry

from migrate.verify import recording
from migrate.verify.legacy.old_names import gym

MASK_NAME = re.compile(r"mask|avail_?act|legal|valid", re.IGNORECASE)
_FIVE_VALUES = gym.__name__ == "gymnasium"


def make_env(name: str, config: dict[str, Any]) -> Any:
    """`name` is `pkg.mod:Class`, a name given to `register_env`, or a gymnasium id."""
    context = EnvContext(config, worker_index=0)
    if _global_registry.contains(ENV_CREATOR, name):
        return _global_registry.get(ENV_CREATOR, name)(context)
    module, _, attribute = name.rpartition(":")
    if not module and not re.search(r"-v\d+$", name):
        module, _, attribute = name.rpartition(".")
    maker = getattr(importlib.import_module(module), attribute, None) if module else None
    if maker is None:
        return gym.make(name, **config)
    parameters = list(inspect.signature(maker).parameters.values())
    # RLlib's convention is one config argument; gymnasium's is keywords.
    takes_config = parameters and (
        re.search(r"config|cfg|conf$|ctx|context|^_$", parameters[0].name)
        or (
            parameters[0].default is inspect.Parameter.empty
            and parameters[0].name not in (*config, "args", "kwargs")
        )
    )
    return maker(context) if takes_config else maker(**config)


def is_multi_agent(env: Any) -> bool:
    return any(
        cls.__name__ in ("MultiAgentEnv", "AECEnv", "ParallelEnv") for cls in type(env).__mro__
    )


def spaces_of(env: Any) -> tuple[Any, Any]:
    """For several agents, the spaces of the first."""
    found = []
    for name in ("observation_space", "action_space"):
        space: Any = getattr(env, name, None)
        if is_multi_agent(env):
            agents = list(
                getattr(env, "possible_agents", None) or getattr(env, "_agent_ids", None) or []
            )
            per_agent = getattr(env, name + "s", None)
            if callable(space):
                space = space(agents[0])
            elif per_agent:
                space = next(iter(per_agent.values()))
            elif agents and agents[0] in dict(recording.children(space)):
                space = space[agents[0]]
        found.append(space)
    return found[0], found[1]


class MadeUpEnv:
    """Random observations and rewards. `tame` keeps to small positive values and full masks."""

    def __init__(self, observation_space: Any, action_space: Any, tame: bool) -> None:
        self.observation_space, self.action_space, self.tame = observation_space, action_space, tame
        self.random = np.random.RandomState(0)

    def reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        self.random = np.random.RandomState(seed)
        return self._sample(self.observation_space, ""), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        return self._sample(self.observation_space, ""), self.random.normal(), False, False, {}

    def _sample(self, space: Any, name: str) -> Any:
        kind, random = recording.kind_of(space), self.random
        if kind in ("Dict", "Tuple"):
            parts = OrderedDict(
                (k, self._sample(s, f"{name}/{k}")) for k, s in recording.children(space)
            )
            return parts if kind == "Dict" else tuple(parts.values())
        if kind == "Discrete":
            return int(getattr(space, "start", 0) + random.randint(space.n))
        if kind == "MultiDiscrete":
            return (getattr(space, "start", 0) + random.randint(space.nvec)).astype(space.dtype)
        low, high = (
            np.broadcast_to(getattr(space, n, d), space.shape).astype(float)
            for n, d in (("low", 0), ("high", 1))
        )
        is_mask = bool(MASK_NAME.search(name)) and (low <= 0).all() and (high >= 1).all()
        # A mask may also be a slice of a vector, or have a name that does not say so.
        if is_mask or (
            not self.tame and (low == 0).all() and (high == 1).all() and random.rand() < 0.3
        ):
            value = random.rand(*space.shape) < (2 if self.tame else 0.7)
            return np.array(self._one_legal_in_each_part(np.array(value)), space.dtype)
        reach = 1 if self.tame else 255 if space.dtype == np.uint8 else 3
        centre = np.clip(0, low, high)
        low, high = (
            np.maximum(low, centre - (0 if self.tame else reach)),
            np.minimum(high, centre + reach),
        )
        value = random.uniform(low, high, space.shape)
        return np.array(
            value if np.issubdtype(space.dtype, np.floating) else np.round(value), space.dtype
        )

    def _one_legal_in_each_part(self, mask: np.ndarray) -> np.ndarray:
        sizes = [
            int(size)
            for _, leaf in recording.leaves(self.action_space)
            for size in np.ravel(getattr(leaf, "nvec", getattr(leaf, "n", [])))
        ]
        flat = mask.reshape(-1)
        for part in np.split(flat, np.cumsum(sizes)[:-1]) if sum(sizes) == flat.size else [flat]:
            part[self.random.randint(len(part))] = True
        return flat.reshape(mask.shape)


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
