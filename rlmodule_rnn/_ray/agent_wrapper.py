"""A wrapper for envs of many agents that changes their observations, which RLlib lacks."""

from __future__ import annotations

from typing import Any

from gymnasium import spaces
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv, PettingZooEnv


class AgentWrapper(MultiAgentEnv):
    """Takes a MultiAgentEnv, or a PettingZoo env of either kind."""

    def __init__(self, env: Any) -> None:
        super().__init__()
        if not isinstance(env, MultiAgentEnv):
            env = (PettingZooEnv if hasattr(env, "agent_iter") else ParallelPettingZooEnv)(env)
        self.env = env
        listed = env.possible_agents or env.agents or env.observation_spaces or env._agent_ids
        if not listed:
            raise ValueError(f"{type(env).__name__} must list its `possible_agents` to be wrapped.")
        self.possible_agents = sorted(listed, key=str) if isinstance(listed, set) else list(listed)
        self.agents = list(self.possible_agents)
        self.action_spaces = {agent: env.get_action_space(agent) for agent in self.agents}
        self.inner_spaces = {agent: env.get_observation_space(agent) for agent in self.agents}

    def set_spaces(self, by_agent: dict[Any, spaces.Space]) -> None:
        self.observation_spaces = by_agent
        self.observation_space = spaces.Dict(by_agent)
        self.action_space = spaces.Dict(self.action_spaces)

    @property
    def game(self) -> Any:
        """The user's own env, inside RLlib's wrappers and ours."""
        env = self.env
        while isinstance(env, (AgentWrapper, PettingZooEnv, ParallelPettingZooEnv)):
            env = env.par_env if isinstance(env, ParallelPettingZooEnv) else env.env
        return env

    def changed(self, obs: dict[Any, Any], infos: dict[Any, Any], ended: set[Any] | None) -> Any:
        """`ended` has the agents whose episodes are over, and is None after `reset`."""
        raise NotImplementedError

    def reset(self, **kwargs: Any) -> Any:
        obs, infos = self.env.reset(**kwargs)
        self.agents = list(self.env.agents or self.possible_agents)
        return self.changed(obs, infos, None), infos

    def step(self, actions: dict[Any, Any]) -> Any:
        obs, rewards, terminated, truncated, infos = self.env.step(actions)
        self.agents = list(self.env.agents or self.possible_agents)
        flags = (terminated, truncated)
        ended = {agent for agent in obs if any(x.get(agent) or x.get("__all__") for x in flags)}
        return self.changed(obs, infos, ended), rewards, terminated, truncated, infos

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
