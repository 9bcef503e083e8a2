"""Cuts the steps of all envs into RLlib's episodes."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from ray.rllib.core.columns import Columns
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils.metrics import WEIGHTS_SEQ_NO

from rlmodule_rnn._ray import buffers
from rlmodule_rnn._util.nests import Nest, combine, map_leaves, stack, unstack


class VectorStep(NamedTuple):
    """What the module gave and what the envs answered, with a row for each env."""

    outputs: dict[str, Any]
    obs: Any
    rewards: np.ndarray
    terminateds: np.ndarray
    truncateds: np.ndarray
    infos: list[dict[str, Any]]
    time: float


class _RolloutBuffer:
    """Steps as arrays `[time, env, ...]`."""

    def __init__(self, steps: list[VectorStep], weights_version: int, as_numpy: bool) -> None:
        outputs, obs, rewards, terminateds, truncateds, self.infos, self.times = zip(
            *steps, strict=True
        )
        steps.clear()  # Or each observation would be held three times over.
        self.obs, self.rewards, self.outputs = stack(obs), stack(rewards), stack(outputs)
        self.terminateds, self.truncateds = stack(terminateds), stack(truncateds)
        self.actions = self.outputs.pop(Columns.ACTIONS)
        self.outputs[WEIGHTS_SEQ_NO] = np.full(self.rewards.shape, weights_version)
        self.as_numpy = as_numpy

    def endings(self, runner: EnvRunner) -> Iterator[tuple[int, int]]:
        """The time and the env of each episode's last step, in the order that they happened."""
        over = self.terminateds | self.truncateds
        resets = [-1 if episode.is_reset else 0 for episode in runner.episodes]
        for t, env in np.argwhere(over).tolist():
            if t != resets[env]:
                resets[env] = t + 1
                yield t, env

    def fill(self, episode: SingleAgentEpisode, env: int, start: int, stop: int) -> None:
        """Add to `episode` what happened in this env from `start` to before `stop`."""
        began = start
        if start < stop and not episode.is_reset:
            first = map_leaves(lambda x: x[start, env].copy(), self.obs)
            episode.add_env_reset(first, self.infos[start][env])
            start += 1
        if start == stop:
            return

        def extended(earlier: list[Any], column: Nest) -> Any:
            new = map_leaves(lambda x: x[start:stop, env].copy(), column)
            if not self.as_numpy:
                return earlier + unstack(new, stop - start)
            return combine(np.concatenate, [stack(earlier), new]) if earlier else new

        columns = self.obs, self.actions, self.rewards
        buffers.extend(episode, columns, self.outputs, extended)
        episode.infos.extend([infos[env] or {} for infos in self.infos[start:stop]])
        episode.t += stop - start
        episode.is_terminated = self.terminateds[stop - 1, env]
        episode.is_truncated = self.truncateds[stop - 1, env]
        buffers.set_times(episode, self.times[began], self.times[stop - 1], is_new=began < start)


def _continuation(episode: SingleAgentEpisode, horizon: int) -> Any:
    """What `episode.cut` gives, for an episode that may have become arrays already."""
    if not episode.is_numpy:
        return episode.cut(len_lookback_buffer=horizon)
    count = min(horizon, len(episode) + buffers.contents(episode.rewards)[1])

    def last(buffer: InfiniteLookbackBuffer, rows: int) -> list[Any]:
        data, _ = buffers.contents(buffer)
        return unstack(map_leaves(lambda x: x[len(x) - rows :].copy(), data), rows)

    return SingleAgentEpisode(
        id_=episode.id_,
        observation_space=episode.observation_space,
        action_space=episode.action_space,
        observations=last(episode.observations, count + 1),
        infos=episode.get_infos(slice(-count - 1, None)),
        actions=last(episode.actions, count),
        rewards=last(episode.rewards, count),
        extra_model_outputs={k: last(v, count) for k, v in episode.extra_model_outputs.items()},
        t_started=episode.t,
    )


def into_episodes(
    runner: EnvRunner, steps: list[VectorStep], as_numpy: bool, cuts: bool
) -> tuple[list[Any], list[Any]]:
    """The episodes that ended, and the chunks of those that go on in the runner."""
    if not steps:
        return [], []
    count, episodes = len(steps), runner.episodes
    rollout = _RolloutBuffer(steps, runner.weights_version, as_numpy)
    starts, ended, running = [0] * len(episodes), [], []
    for t, env in list(rollout.endings(runner)):
        rollout.fill(episodes[env], env, starts[env], t + 1)
        ended.append(episodes[env])
        starts[env] = t + 1
        runner.begin_episode(env)
    rollout.as_numpy &= cuts
    for env, episode in enumerate(episodes):
        rollout.fill(episode, env, starts[env], count)
        if cuts:
            episodes[env] = _continuation(episode, runner.config.episode_lookback_horizon)
            running += [episode] * bool(episode.t)
    return ended, running
