"""Makes the env that the user named."""

from __future__ import annotations

import importlib
import inspect
import re
from typing import Any

from ray.rllib.env.env_context import EnvContext
from ray.tune.registry import ENV_CREATOR, _global_registry

from migrate.verify import recording
from migrate.verify.tape import gym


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
