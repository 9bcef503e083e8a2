"""The run that a script starts on the new stack, made small enough to build in a child process."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any
from unittest import mock

import gymnasium
import numpy as np
from gymnasium import Space
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from migrate.sandbox.child.errors import CannotCheck
from migrate.sandbox.child.spaces import decode_spaces, encode_space, to_arrays
from rlmodule_rnn._ray.remnants import is_on_new_stack
from rlmodule_rnn.algorithms import record_of
from rlmodule_rnn.upgrade.envs.adapters import ManyAgents

STEPS, _BATCH = 200, 64
#: Of a policy's episodes, the longest are kept, and cut to these lengths.
_KEPT = (100, 40, 7)
_LOCAL = {
    **dict.fromkeys(("num_gpus", "num_gpus_per_learner", "num_gpus_per_env_runner"), 0),
    **dict.fromkeys(("num_learners", "num_aggregator_actors_per_learner"), 0),
    "num_epochs": 1,
    "num_steps_sampled_before_learning_starts": _BATCH,
    "training_intensity": None,
}
_SMALL = {
    **dict.fromkeys(("num_env_runners", "evaluation_num_env_runners"), 0),
    **dict.fromkeys(("min_time_s_per_iteration", "min_train_timesteps_per_iteration"), 0),
    **dict.fromkeys(("num_envs_per_env_runner", "evaluation_duration"), 1),
    **dict.fromkeys(("remote_worker_envs", "evaluation_parallel_to_training"), False),
    "min_sample_timesteps_per_iteration": _BATCH + 8,
    "gym_env_vectorize_mode": "sync",
}


def config_of(algorithm: Algorithm, given: object, env: object) -> AlgorithmConfig:
    """What RLlib's constructor makes of its arguments."""
    if isinstance(given, AlgorithmConfig):
        config = given.copy(copy_frozen=False)
    elif isinstance(given, Mapping) and "class" in given:
        config = AlgorithmConfig.from_state(given)
    else:
        config = algorithm.get_default_config().update_from_dict(given or {})
    config.env = config.env if env is None else env
    if not is_on_new_stack(config):
        raise CannotCheck("it builds an algorithm on the old stack. Run `migrate` first")
    return config


def _with(config: AlgorithmConfig, values: Mapping[str, Any]) -> AlgorithmConfig:
    changed = config.copy(copy_frozen=False)
    for key, value in values.items():
        if hasattr(changed, key):
            setattr(changed, key, value)
    return changed


def at_full_size(config: AlgorithmConfig) -> AlgorithmConfig:
    """With the run's own batches, on at most two env runners."""
    workers = {key: min(getattr(config, key), 2) for key in _SMALL if key.endswith("_env_runners")}
    fragments = {"rollout_fragment_length": "auto"} if record_of(config).trains_in_batches else {}
    others = {"num_cpus_per_env_runner": 1, "create_env_on_local_worker": True}
    return _with(config, _LOCAL | workers | fragments | others | {"create_local_env_runner": True})


def shrunken(config: AlgorithmConfig) -> AlgorithmConfig:
    small = _with(config, _LOCAL | _SMALL)
    size = min(config.train_batch_size_per_learner, _BATCH)
    small.training(train_batch_size_per_learner=size, train_batch_size=size)
    small.minibatch_size = config.minibatch_size and size
    if config.rollout_fragment_length != "auto" and config.rollout_fragment_length > 8:
        small.rollout_fragment_length = size
    if config.evaluation_interval:
        small.evaluation(evaluation_interval=1, evaluation_duration_unit="episodes")
    return small


def specs_of(config: AlgorithmConfig, played: Mapping[str, Any]) -> dict[str, RLModuleSpec]:
    """With the whole model config that each module is built with."""
    spaces = {name: decode_spaces(own["spaces"], gymnasium.spaces) for name, own in played.items()}
    return config.get_multi_rl_module_spec(spaces=spaces).rl_module_specs


def play(
    algorithm: Algorithm, steps: int | None = STEPS
) -> tuple[dict[str, dict[str, Any]], list[Hashable]]:
    """For each module its spaces and raw episodes, and the agents that were seen."""
    runner = algorithm.env_runner
    log = _Log(env := runner.env.unwrapped.envs[0], algorithm.config.is_multi_agent)
    with (
        mock.patch.multiple(env, reset=log.reset, step=log.step),
        mock.patch.object(
            MultiAgentEpisode, "module_for", log.noting(MultiAgentEpisode.module_for)
        ),
    ):
        runner.sample(num_timesteps=steps, force_reset=True)
    modules = runner.module.keys() if log.has_many_agents else [DEFAULT_MODULE_ID]
    played = {name: log.episodes_of(name) for name in modules}
    for name in (name for name, own in played.items() if not own):
        # No agent was mapped to it. It may have the spaces of one that had some.
        spaces = _spaces_of(algorithm.get_module(name))
        alike = (
            own
            for x, own in played.items()
            if own and _spaces_of(algorithm.get_module(x)) == spaces
        )
        played[name] = next(alike, {"spaces": list(map(encode_space, spaces)), "episodes": []})
    agents = (agent for episode in log.episodes for agent in episode if log.has_many_agents)
    return played, list(dict.fromkeys(agents))


def _spaces_of(owner: Any) -> tuple[Space, Space]:
    return owner.observation_space, owner.action_space


@dataclass
class _Trajectory:
    agent: Hashable
    module: str | None
    obs: list[Any] = field(default_factory=list)
    rewards: list[float] = field(default_factory=list)
    terminated: bool = False

    def cut(self, most: int, space: Space) -> dict[str, Any]:
        steps = (to_arrays(space, obs) for obs in self.obs[: most + 1])
        return {
            "obs": [np.stack(parts) for parts in zip(*steps, strict=True)],
            "rewards": self.rewards[:most],
            "terminated": self.terminated and len(self.rewards) <= most,
        }


class _Log:
    """What crosses the env's edge, before any connector has changed it."""

    def __init__(self, env: Any, has_many_agents: bool) -> None:
        self.env, self.has_many_agents = env.unwrapped if has_many_agents else env, has_many_agents
        self._reset, self._step = env.reset, env.step
        self.episodes: list[dict[Hashable, _Trajectory]] = []

    def reset(self, **kwargs: object) -> Any:
        result = self._reset(**kwargs)
        self.episodes.append({})
        self._keep(result[0], {}, {})
        return result

    def step(self, action: object) -> Any:
        result = self._step(action)
        self._keep(*result[:3])
        return result

    def noting(self, module_for: Callable[..., str]) -> Callable[..., str]:
        def note(episode: MultiAgentEpisode, agent_id: Hashable) -> str:
            is_new = agent_id not in episode._agent_to_module_mapping
            module = module_for(episode, agent_id)
            if is_new and agent_id in self.episodes[-1]:
                self.episodes[-1][agent_id].module = module
            return module

        return note

    def _keep(self, obs: Any, rewards: Any, terminated: Any) -> None:
        if not self.has_many_agents:
            obs, rewards, terminated = {None: obs}, {None: rewards or 0}, {None: terminated}
        for agent, value in obs.items():
            module = None if self.has_many_agents else DEFAULT_MODULE_ID
            own = self.episodes[-1].setdefault(agent, _Trajectory(agent, module))
            own.rewards += [float(rewards.get(agent, 0))] * bool(own.obs)
            own.obs.append(copy.deepcopy(value))
            own.terminated = bool(terminated.get(agent) or terminated.get("__all__"))

    def _spaces(self, one: _Trajectory) -> tuple[Space, Space]:
        if not self.has_many_agents:
            return _spaces_of(self.env)
        key = one.module if isinstance(self.env, ManyAgents) else one.agent
        return self.env.get_observation_space(key), self.env.get_action_space(key)

    def episodes_of(self, module: str) -> dict[str, Any]:
        seen = (own for episode in self.episodes for own in episode.values())
        own = [one for one in seen if one.module == module and one.rewards]
        if not own:
            return {}
        own.sort(key=lambda one: -len(one.rewards))
        spaces = self._spaces(own[0])
        episodes = [one.cut(most, spaces[0]) for one, most in zip(own, _KEPT, strict=False)]
        found = {"episodes": episodes, "longest": len(own[0].rewards)}
        return {"spaces": list(map(encode_space, spaces)), **found}
