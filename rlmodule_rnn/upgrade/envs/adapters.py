"""What an env runner steps in place of the user's env.

An adapter does what the old sampler did around `reset` and `step`: it seeds the env once, ends
episodes at the horizon, maps agents to policies, and keeps the episode that callbacks get.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import gymnasium
from gymnasium.vector import VectorEnv, VectorWrapper
from ray.rllib.env.env_context import EnvContext
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.utils.spaces.space_utils import (
    clip_action,
    get_base_struct_from_space,
    unsquash_action,
)

from rlmodule_rnn._ray.many_agents import has_many_agents
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import leaf_spaces
from rlmodule_rnn.upgrade.envs.interface import (
    ALL,
    ByAgent,
    Forwarding,
    as_five,
    seed_env,
    split_reset,
)
from rlmodule_rnn.upgrade.envs.spaces import fitted, policy_spaces
from rlmodule_rnn.upgrade.handles.episodes import ONLY_AGENT, AgentStep, Episode
from rlmodule_rnn.upgrade.versions import setting

if TYPE_CHECKING:
    from rlmodule_rnn.upgrade.handles.workers import RolloutWorker

#: The old stack's distance between the seeds of two workers.
_SEEDS_PER_WORKER = 1000


class EnvAdapter(Forwarding):
    def __init__(self, worker: RolloutWorker, env: gymnasium.Env, context: EnvContext) -> None:
        config = worker.runner.config
        self.worker, self.context, self.env = worker, context, env
        self._has_many = has_many_agents(self.env)
        self._horizon = setting(config, "horizon") or float("inf")
        self._never_done = bool(setting(config, "no_done_at_end"))
        self._observation_fn = setting(config, "observation_fn")
        if isinstance(self._observation_fn, type):
            self._observation_fn = self._observation_fn()
        self._renders = bool(setting(config, "render_env"))
        self.metadata: dict[str, Any] = {"render_modes": []}
        self._boxes: dict[str, Any] = {}
        self.episode = Episode(worker, context.vector_index)
        if not worker.policy_spaces:
            blank = Episode(worker, context.vector_index)
            worker.policy_spaces.update(policy_spaces(config, self.env, blank.policy_for))
        if config.seed is not None:
            place = context.worker_index * _SEEDS_PER_WORKER + context.vector_index
            seed_env(self.env, config.seed + place)

    def next_episode(self) -> Episode:
        """The one that the next reset will start."""
        if self.episode.has_started:
            self.episode = Episode(self.worker, self.context.vector_index)
        return self.episode

    def close(self) -> None:
        getattr(self.env, "close", bool)()

    def render(self) -> Any:
        return self.env.render()

    def _reset(self) -> dict[Any, AgentStep]:
        episode = self.next_episode()
        episode.has_started = True
        #: Rewards wait for their agent's next observation.
        self._earned: dict[Any, Any] = {}
        obs, info = split_reset(self.env, self.env.reset())
        if not self._has_many:
            obs, info = {ONLY_AGENT: obs}, {ONLY_AGENT: info}
        return self._hand_out(obs, {}, {}, info)

    def _step(self, actions: dict[Any, Any]) -> tuple[dict[Any, AgentStep], bool, bool]:
        """Also whether the whole episode is terminated, and truncated."""
        episode = self.episode
        episode.note_actions(actions)
        actions = {agent: self._for_env(agent, action) for agent, action in actions.items()}
        if self._has_many:
            obs, rewards, terminated, truncated, info = as_five(self.env.step(actions))
        else:
            one = as_five(self.env.step(actions[ONLY_AGENT]))
            obs, rewards, info = ({ONLY_AGENT: one[i]} for i in (0, 1, 4))
            terminated, truncated = {ALL: one[2]}, {ALL: one[3]}
        if self._renders:
            self.env.render()
        if episode.length >= self._horizon:
            terminated = {**terminated, ALL: True}
        if self._never_done:
            cut = {key: True for key, is_over in terminated.items() if is_over}
            terminated, truncated = {}, {**truncated, **cut}
        for agent, reward in rewards.items():
            self._earned[agent] = self._earned.get(agent, 0.0) + reward
        steps = self._hand_out(obs, terminated, truncated, info)
        ends = bool(terminated.get(ALL)), bool(truncated.get(ALL))
        if any(ends):
            self.last_metrics = episode.metrics()
            self.worker.finished.append(self.last_metrics)
        return steps, ends[0], ends[1]

    def _hand_out(
        self, obs: ByAgent, terminated: ByAgent, truncated: ByAgent, info: ByAgent
    ) -> dict[Any, AgentStep]:
        episode, worker, steps = self.episode, self.worker, {}
        if self._observation_fn:
            obs = self._observation_fn(
                agent_obs=obs,
                worker=worker,
                base_env=worker.async_env,
                policies=worker.policy_map,
                episode=episode,
            )
        for agent, raw in obs.items():
            ends = [bool(flags.get(ALL) or flags.get(agent)) for flags in (terminated, truncated)]
            if episode.last_done_for(agent) and not any(ends):
                raise ValueError(
                    f"The agent {agent!r} was done, and has an observation again. Give it a new "
                    "id when it comes back, or leave it out until then without ending it."
                )
            if episode.is_playing(agent) or not any(ends):
                space = worker.policy_spaces[episode.policy_for(agent)][0]
                reward, own = self._earned.pop(agent, 0.0), info.get(agent, {})
                steps[agent] = AgentStep(raw, fitted(space, raw), reward, ends[0], ends[1], own)
        if terminated.get(ALL) or truncated.get(ALL):
            for agent in filter(episode.is_playing, episode.get_agents()):
                if agent not in steps:
                    # No observation says what would have followed, so its return ends here.
                    raw, last, *_ = episode.last_steps[agent]
                    reward, own = self._earned.pop(agent, 0.0), info.get(agent, {})
                    steps[agent] = AgentStep(raw, last, reward, True, False, own)
        episode.note_steps(steps, info.get("__common__", {}))
        return steps

    def _for_env(self, agent: Hashable, action: Nest) -> Any:
        """RLlib would look the space up by agent, and some agents have no name until they come."""
        name, config = self.episode.policy_for(agent), self.worker.runner.config
        if name not in self._boxes:
            space = self.worker.policy_spaces[name][1]
            has_box = any(isinstance(leaf, gymnasium.spaces.Box) for leaf in leaf_spaces(space))
            self._boxes[name] = get_base_struct_from_space(space) if has_box else None
        if self._boxes[name] is not None and config.normalize_actions:
            return unsquash_action(action, self._boxes[name])
        if self._boxes[name] is not None and config.clip_actions:
            return clip_action(action, self._boxes[name])
        return action


class OneAgent(EnvAdapter, gymnasium.Env):
    def __init__(self, worker: RolloutWorker, env: gymnasium.Env, context: EnvContext) -> None:
        super().__init__(worker, env, context)
        if self._has_many:
            raise ValueError(
                f"{type(self.env).__name__} has many agents, which could not be seen before the "
                'env runners started. Call `config.multi_agent(policies={"shared"}, '
                'policy_mapping_fn=lambda *args, **kwargs: "shared")`.'
            )
        ((self.observation_space, self.action_space),) = worker.policy_spaces.values()
        self.info: Any = {}

    def reset(
        self, *, seed: int | None = None, options: object = None
    ) -> tuple[Any, dict[str, Any]]:
        step = self._reset()[ONLY_AGENT]
        self.info = step.info
        return step.obs, {}

    def step(self, action: Nest) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        step = self._step({ONLY_AGENT: action})[0][ONLY_AGENT]
        self.info = step.info
        return step.obs, step.reward, step.terminated, step.truncated, {}


class WholeInfos(VectorWrapper):
    """gymnasium would merge the envs' infos into arrays, and fail where their types differ."""

    def __init__(self, env: VectorEnv, adapters: list[Any]) -> None:
        super().__init__(env)
        self._adapters = adapters

    def reset(self, **kwargs: Any) -> Any:
        return self.env.reset(**kwargs)[0], [adapter.info for adapter in self._adapters]

    def step(self, actions: Any) -> Any:
        return *self.env.step(actions)[:4], [adapter.info for adapter in self._adapters]


class ManyAgents(EnvAdapter, MultiAgentEnv):
    """It declares the policies as its agents, so that RLlib gives each module its own spaces."""

    def __init__(self, worker: RolloutWorker, env: gymnasium.Env, context: EnvContext) -> None:
        super().__init__(worker, env, context)
        known = worker.policy_spaces
        self.possible_agents, self.agents = list(known), list(known)
        self.observation_spaces = {name: pair[0] for name, pair in known.items()}
        self.action_spaces = {name: pair[1] for name, pair in known.items()}

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[Any, Any]:
        steps = self._reset()
        self._playing, self._held_back = set(steps), dict[Any, AgentStep]()
        return {a: step.obs for a, step in steps.items()}, {a: s.info for a, s in steps.items()}

    def step(self, action_dict: dict[Any, Any]) -> tuple[Any, Any, Any, Any, Any]:
        steps, terminated, truncated = self._step(action_dict)
        steps, self._held_back = self._held_back | steps, {}
        done = {agent for agent, step in steps.items() if step.terminated or step.truncated}
        if self._playing and self._playing <= done and not (terminated or truncated):
            # RLlib ends an episode when all agents so far are done, although others may come.
            last = done.pop()
            self._held_back[last] = steps.pop(last)
        self._playing = (self._playing | steps.keys()) - done
        obs, rewards, ends, cuts, infos = (
            {agent: getattr(step, field) for agent, step in steps.items()}
            for field in ("obs", "reward", "terminated", "truncated", "info")
        )
        return obs, rewards, ends | {ALL: terminated}, cuts | {ALL: truncated}, infos
