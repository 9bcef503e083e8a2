"""Makes the user's env from what a config names."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any

import gymnasium
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn import _ray
from rlmodule_rnn._ray.many_agents import has_many_agents
from rlmodule_rnn.upgrade.envs.interface import forwarding
from rlmodule_rnn.upgrade.gym import registration
from rlmodule_rnn.upgrade.versions import is_before


def _creator_of(env: str | Callable[..., gymnasium.Env]) -> Any:
    """None for an id in the registry of gymnasium or gym."""
    if not isinstance(env, str):
        return env
    if (creator := _ray.registered_env(env)) or ":" in env or env in gymnasium.registry:
        return creator
    return pkgutil.resolve_name(env) if "." in env else None


def make_env(source: Any, config: AlgorithmConfig, context: EnvContext) -> Any:
    if creator := _creator_of(source):
        env = creator(context)
    elif source not in gymnasium.registry and ":" not in source and find_spec("gym"):
        env = pkgutil.resolve_name("gym:make")(source, **context)
    elif is_before(config, 2, 3) or registration.is_old_style(source):
        env = registration.make(source, **context)
    else:
        env = gymnasium.make(source, **context)
    if not (hasattr(env, "reset") and hasattr(env, "step")):
        raise ValueError(
            f"The env is a {type(env).__name__}, which has no `reset` and `step`. The new stack "
            "has no `BaseEnv`, `VectorEnv` or `ExternalEnv`: give it one gymnasium.Env or "
            "MultiAgentEnv, of which it makes copies."
        )
    return forwarding(env)


def makes_many_agents(config: AlgorithmConfig) -> bool:
    """A class shows it. A creator must be asked, so its env is made once more and closed."""
    creator = _creator_of(config.env)
    if creator is None:
        return False
    if isinstance(creator, type) and not issubclass(creator, gymnasium.Wrapper):
        return issubclass(creator, MultiAgentEnv)
    count = config.num_env_runners
    try:
        env = creator(EnvContext(config.env_config, min(count, 1), num_workers=count))
    except Exception:
        return False  # It may need a runner's machine. If not, the runner raises the same error.
    try:
        return has_many_agents(env)
    finally:
        getattr(env, "close", bool)()
