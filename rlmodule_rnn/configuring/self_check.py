"""On a Ray that is newer than our tests, a short run on both paths decides about the fast one."""

from __future__ import annotations

import copy
import logging
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import gymnasium
import numpy as np
import ray
import tree
from gymnasium import spaces
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module import MultiRLModuleSpec, RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn._ray import hooks
from rlmodule_rnn.fast.comparing import contents, first_difference, reported
from rlmodule_rnn.fast.switch import switch_on
from rlmodule_rnn.modules.actor_critic import RecurrentActorCritic
from rlmodule_rnn.ported.adapter.probe import private_randomness, seed_generators

logger = logging.getLogger("rlmodule_rnn")

_MODULE = {"hidden_size": 4, "max_seq_len": 3, "prev_action": True, "prev_reward": True}
#: `configure`, which takes `fast`.
Configure = Callable[..., AlgorithmConfig]


class _Env(gymnasium.Env):
    """Its episodes differ in length, and end by termination and by truncation in turn."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(3), x=spaces.Box(-9, 9, (2,)))
    action_space = spaces.Discrete(3)

    def __init__(self, config: object = None) -> None:
        self.episode = getattr(config, "vector_index", 0)

    def observe(self, action: int) -> dict[str, np.ndarray]:
        legal = (np.arange(3) != self.t % 3).astype(np.int8)
        return {"action_mask": legal, "x": np.array([self.t, action], np.float32)}

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        self.episode, self.t = self.episode + 1, 0
        return self.observe(0), {}

    def step(self, action: int) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.t += 1
        is_over, is_odd = self.t > 2 + self.episode % 5, bool(self.episode % 2)
        ends = is_over and is_odd, is_over and not is_odd
        return self.observe(action), action - 0.5, *ends, {"t": self.t}


class _Turns(MultiAgentEnv):
    def __init__(self, config: object = None) -> None:
        super().__init__()
        self.game, self.possible_agents, self.agents = _Env(config), [0, 1], [0, 1]
        self.observation_spaces = dict.fromkeys(self.agents, _Env.observation_space)
        self.action_spaces = dict.fromkeys(self.agents, _Env.action_space)

    def reset(self, **kwargs: Any) -> tuple[Any, dict[Any, Any]]:
        return {0: self.game.reset()[0]}, {}

    def step(self, actions: dict[int, int]) -> tuple[Any, ...]:
        ((agent, action),) = actions.items()
        obs, reward, terminated, truncated, _ = self.game.step(action)
        shown = dict.fromkeys(self.agents if terminated or truncated else [1 - agent], obs)
        return shown, {agent: reward}, {"__all__": terminated}, {"__all__": truncated}, {}


def _note_length(*, episode: Any, **kwargs: object) -> None:
    episode.custom_data.setdefault("lengths", []).append(len(episode))


def _set_ups(has_many_agents: bool) -> Iterator[PPOConfig]:
    """One for each sampling loop."""
    spec = RLModuleSpec(
        RecurrentActorCritic, model_config=_MODULE | {"normalize_observations": True}
    )
    config = PPOConfig().env_runners(num_env_runners=0, num_envs_per_env_runner=2)
    config.training(lr=1e-3).debugging(log_sys_usage=False)
    if has_many_agents:
        config.multi_agent(policies={"both"}, policy_mapping_fn=lambda *_, **__: "both")
        specs = MultiRLModuleSpec(rl_module_specs={"both": spec})
        yield config.environment(_Turns).rl_module(rl_module_spec=specs)
    else:
        yield config.environment(_Env).rl_module(rl_module_spec=spec)
        yield config.copy().callbacks(on_episode_step=_note_length)


def _run(config: AlgorithmConfig) -> dict[str, tuple[object, float]]:
    """What it gave, each part with the error that rounding may cause."""
    seed_generators(0)
    runner = config.env_runner_cls(config=config)
    try:
        episodes = runner.sample(num_timesteps=13) + runner.sample(num_timesteps=20)
        found = {
            "episodes": (list(map(contents, episodes)), 0.0),
            "sampling metrics": (reported(runner.get_metrics()), 0.0),
        }
        specs = config.get_multi_rl_module_spec(spaces=runner.get_spaces())
    finally:
        runner.stop()
    learner = config.learner_class(config=config, module_spec=specs)
    learner.build()
    result = learner.update(
        episodes=copy.deepcopy(episodes),
        timesteps={"num_env_steps_sampled_lifetime": 33},
        num_epochs=2,
        minibatch_size=24,
        shuffle_batch_per_epoch=True,
    )
    return found | {
        "weights after an update": (learner.module.get_state(), 1e-5),
        "learner's metrics": (reported(result), 1e-4),
    }


def _difference(configure: Configure, has_many_agents: bool) -> str | None:
    for config in _set_ups(has_many_agents):
        slow = configure(config.copy(), fast=False)
        fast = slow.copy()
        setattr(fast, hooks.CHECKED_ON, ray.__version__)
        switch_on(fast)
        ours, theirs = _run(fast), _run(slow)
        for name, (value, tolerance) in theirs.items():
            if (path := first_difference(ours[name][0], value, tolerance)) is not None:
                return f"the {name} differ at {'/'.join(map(str, tree.flatten(path)))}"
    return None


@cache
def _passes(configure: Configure, version: str, has_many_agents: bool) -> bool:
    try:
        with private_randomness():
            fault = _difference(configure, has_many_agents)
    except Exception as error:
        fault = f"it raised {error!r}"
    outcome = (
        f"failed: {fault}. The fast path is off, and RLlib's own loop does the work"
        if fault
        else "gave the same episodes and the same update, so the fast path is on"
    )
    logger.warning(
        "Ray %s is newer than any that rlmodule-rnn was tested on. A self-check against RLlib's "
        "own loop %s.",
        version,
        outcome,
    )
    return not fault


def may_be_fast(config: AlgorithmConfig, configure: Configure) -> bool:
    """The verdict goes on the config, for the env runners and learners in other processes."""
    if not hooks.is_untested_release():
        return True
    passes = _passes(configure, ray.__version__, config.is_multi_agent)
    setattr(config, hooks.CHECKED_ON, ray.__version__ if passes else None)
    return passes
