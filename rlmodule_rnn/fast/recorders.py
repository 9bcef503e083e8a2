"""The two ways in which the sampling loop's steps become episodes."""

from __future__ import annotations

from typing import Any, Protocol

import numpy as np
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO

from rlmodule_rnn._util.nests import unstack
from rlmodule_rnn.fast.rollout_buffer import VectorStep, into_episodes


class Recorder(Protocol):
    def add(self, step: VectorStep, restarted: list[int]) -> list[int]:
        """The envs whose episodes it ends. Those in `restarted` spent it on a reset."""

    def episodes(self, cuts: bool) -> tuple[list[Any], list[Any]]:
        """Those that have ended, and with `cuts` the chunks of those that go on in the runner."""


class AtTheEnd:
    """Where nothing reads an episode before it is returned.

    `space` is that of the observations, if a filter has changed it.
    """

    def __init__(self, runner: EnvRunner, space: spaces.Space | None, as_numpy: bool) -> None:
        self.runner, self.space, self.as_numpy = runner, space, as_numpy
        self.steps: list[VectorStep] = []

    def add(self, step: VectorStep, restarted: list[int]) -> list[int]:
        self.steps.append(step)
        (over,) = np.logical_or(step.terminateds, step.truncateds).nonzero()
        return sorted(set(over.tolist()).difference(restarted))

    def episodes(self, cuts: bool) -> tuple[list[Any], list[Any]]:
        ended, running = into_episodes(self.runner, self.steps, self.as_numpy, cuts)
        for episode in (*ended, *running, *self.runner.episodes) if self.space is not None else ():
            episode.observation_space = self.space
        return ended, running


class AtEachStep:
    """For callbacks, which see the episodes in the order and the state that RLlib shows them."""

    def __init__(self, runner: EnvRunner, space: spaces.Space | None) -> None:
        self.runner, self.space = runner, space
        self.ended: list[Any] = []

    def add(self, step: VectorStep, restarted: list[int]) -> list[int]:
        runner, episodes, over = self.runner, self.runner.episodes, []
        count, starting = len(episodes), set(restarted)
        columns = step.obs, step.outputs, step.rewards, step.terminateds, step.truncateds
        rows = zip(episodes, step.infos, *(unstack(x, count) for x in columns), strict=True)
        for env, (episode, infos, obs, outputs, reward, terminated, truncated) in enumerate(rows):
            if env in starting:
                if self.space is not None:
                    episode.observation_space = self.space
                episode.add_env_reset(obs, infos)
                continue
            action, outputs[WEIGHTS_SEQ_NO] = outputs.pop(Columns.ACTIONS), runner.weights_version
            ends = {"terminated": terminated, "truncated": truncated}
            episode.add_env_step(obs, action, reward, infos, **ends, extra_model_outputs=outputs)
        for env, episode in enumerate(episodes):
            runner.call_back(
                "on_episode_start" if env in starting else "on_episode_step", env, episodes
            )
            if episode.is_done:
                runner.call_back("on_episode_end", env, episodes)
                self.ended.append(episode)
                runner.begin_episode(env, episodes)
                over.append(env)
        return over

    def episodes(self, cuts: bool) -> tuple[list[Any], list[Any]]:
        ended, self.ended, episodes = self.ended, [], self.runner.episodes
        running = [episode for episode in episodes if cuts and episode.t]
        if cuts:
            horizon = self.runner.config.episode_lookback_horizon
            episodes[:] = [episode.cut(len_lookback_buffer=horizon) for episode in episodes]
        return ended, running
