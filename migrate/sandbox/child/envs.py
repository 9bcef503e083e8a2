"""Makes the env that the user named, and records an env of either gym interface."""

from __future__ import annotations

import importlib
import inspect
import re
from collections import OrderedDict
from typing import TYPE_CHECKING, Any

from ray.rllib.env import utils as _env_utils
from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry

from migrate.sandbox.child.loader import Loader
from migrate.sandbox.child.registrations import registered_creator
from migrate.sandbox.child.spaces import children, kind_of, to_arrays

if TYPE_CHECKING:
    from gymnasium import Env, Space


#: gym or gymnasium, whichever the installed Ray takes.
gym: Any = _env_utils.gym
_FIVE_VALUES = gym.__name__ == "gymnasium"


def make_env(name: str, config: dict[str, Any], loader: Loader | None = None) -> Any:
    """`name` is `pkg.mod:Class`, a name given to `register_env`, or a gymnasium id.

    With a `loader`, the name is also looked for in the parts of its files that did not run.
    """
    context = EnvContext(config, worker_index=0)
    if _global_registry.contains(ENV_CREATOR, name):
        return _global_registry.get(ENV_CREATOR, name)(context)
    creator = registered_creator(name, loader) if loader else None
    if creator is not None:
        return creator(context)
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


def is_multi_agent(env: Env) -> bool:
    return any(
        cls.__name__ in ("MultiAgentEnv", "AECEnv", "ParallelEnv") for cls in type(env).__mro__
    )


def spaces_of_env(env: Env) -> tuple[Space, Space]:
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
            elif agents and agents[0] in dict(children(space)):
                space = space[agents[0]]
        found.append(space)
    return found[0], found[1]


class RecordingEnv(gym.Env):
    """Plays episodes of at most the given lengths, and keeps what crosses the env's edge."""

    def __init__(self, env: Env, lengths: list[int]) -> None:
        self.env: Any = env
        self.lengths = lengths
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.episodes: list[dict[str, Any]] = []
        self.returns_plain_dicts = False

    @property
    def is_finished(self) -> bool:
        return len(self.episodes) > len(self.lengths) or (
            len(self.episodes) == len(self.lengths) and "terminated" in self.episodes[-1]
        )

    def reset(self, *, seed: int | None = None, options: object = None) -> Any:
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

    def step(self, action: object) -> Any:
        episode = self.episodes[-1]
        episode["env_actions"].append(to_arrays(self.action_space, action))
        obs, reward, terminated, *truncated, _ = self.env.step(action)
        episode["rewards"].append(float(reward))
        limit = self.lengths[min(len(self.episodes), len(self.lengths)) - 1]
        is_over = bool(terminated) or any(truncated) or len(episode["rewards"]) >= limit
        if is_over:
            episode["terminated"] = bool(terminated)
        flags = (bool(terminated), is_over and not terminated) if _FIVE_VALUES else (is_over,)
        return (self._keep(obs), float(reward), *flags, {})

    def _keep(self, obs: object) -> Any:
        self.episodes[-1]["obs"].append(to_arrays(self.observation_space, obs))
        self.returns_plain_dicts |= type(obs) is dict
        return _with_arrays(self.observation_space, obs)


def _has_info(space: Space, result: object) -> bool:
    """Whether `reset` returned gymnasium's pair, and not gym's bare observation."""
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
        return False
    parts = [child for _, child in children(space)]
    if kind_of(space) == "Tuple" and list(map(kind_of, parts[1:])) == ["Dict"]:
        return set(result[1]) != set(parts[1].spaces)
    return True


def _with_arrays(space: Space, obs: Any) -> Any:
    """The old preprocessors fail on Python numbers under NumPy 2. The type of dict matters."""
    kind, parts = kind_of(space), dict(children(space))
    if kind == "Dict":
        container = OrderedDict if isinstance(obs, OrderedDict) else dict
        return container((key, _with_arrays(parts[key], value)) for key, value in obs.items())
    if kind == "Tuple":
        return tuple(_with_arrays(child, obs[i]) for i, child in parts.items())
    return obs if kind == "Discrete" else to_arrays(space, obs)[0]
