"""Names a forgotten `multi_agent()`, of which RLlib's own errors give no hint."""

from __future__ import annotations

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn import _ray


def has_many_agents(env: object) -> bool:
    return any(isinstance(one, MultiAgentEnv) for one in (env, getattr(env, "unwrapped", None)))


def refuse_many_agents(env: object) -> None:
    """`env` belongs to a config for one agent. It may be a vector of envs."""
    env = next(iter(getattr(getattr(env, "unwrapped", None), "envs", ())), env)
    if has_many_agents(env):
        raise ValueError(
            f"{type(getattr(env, 'unwrapped', env)).__name__} has many agents, but the config has "
            'no `multi_agent(...)`. For one shared module, call `multi_agent(policies={"shared"}, '
            'policy_mapping_fn=lambda *args, **kwargs: "shared")` before `configure`.'
        )


def explain_failed_env(config: AlgorithmConfig) -> None:
    """For a runner that could not make its envs. Returns if that had another cause."""
    try:
        env = _ray.make_env(config)
    except Exception:
        return
    refuse_many_agents(env)
