"""Sampled episodes as the `SampleBatch` that `worker.sample()` and `on_sample_end` gave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch, concat_samples

from rlmodule_rnn._util.nests import stack
from rlmodule_rnn.upgrade.handles.episodes import KEPT_OUTPUTS

if TYPE_CHECKING:
    from rlmodule_rnn.upgrade.handles.module_policy import ModulePolicy
    from rlmodule_rnn.upgrade.handles.workers import RolloutWorker


class _Rollout(SampleBatch):
    def __missing__(self, key: str) -> Any:
        raise KeyError(
            f"A rollout of the new stack has no {key!r}, only {[*self.keys()]}. Values and "
            "advantages are computed later: read them in a Learner."
        )


def _columns(episode: SingleAgentEpisode, policy: ModulePolicy, is_filtered: bool) -> SampleBatch:
    count = len(episode)
    obs = [episode.get_observations(t) for t in range(count + 1)]
    obs = obs if is_filtered else list(map(policy.preprocessor.transform, obs))
    is_last = np.arange(count) == count - 1
    columns = {
        Columns.OBS: stack(obs[:-1]),
        Columns.NEXT_OBS: stack(obs[1:]),
        Columns.ACTIONS: stack([episode.get_actions(t) for t in range(count)]),
        Columns.REWARDS: np.array(episode.get_rewards(), np.float32),
        Columns.TERMINATEDS: is_last & episode.is_terminated,
        Columns.TRUNCATEDS: is_last & episode.is_truncated,
        Columns.INFOS: np.array(episode.get_infos()[1:], object),
        Columns.T: episode.t_started + np.arange(count),
        Columns.EPS_ID: np.full(
            count, int((episode.multi_agent_episode_id or episode.id_)[:15], 16)
        ),
    }
    for key in episode.extra_model_outputs.keys() & KEPT_OUTPUTS:
        columns[key] = np.array(episode.get_extra_model_outputs(key))
    return SampleBatch(columns)


def old_batch(episodes: Sequence[Any], worker: RolloutWorker) -> Any:
    config, parts = worker.runner.config, defaultdict(list)
    for own in ConnectorV2.single_agent_episode_iterator(list(episodes), False):
        if len(own):
            name = own.module_id or DEFAULT_MODULE_ID
            is_filtered = config.observation_filter != "NoFilter"
            parts[name].append(_columns(own, worker.policy_map[name], is_filtered))
    batches = {name: _Rollout(concat_samples(own)) for name, own in parts.items()}
    if batches.keys() == {DEFAULT_MODULE_ID}:
        return batches[DEFAULT_MODULE_ID]
    return MultiAgentBatch(batches, sum(map(len, episodes)))


class Samples(list[Any]):
    """The new stack's list of episodes, which becomes the old batch when it is asked as one."""

    def __init__(self, episodes: Sequence[Any], worker: RolloutWorker) -> None:
        super().__init__(episodes)
        self._worker = worker

    @cached_property
    def _batch(self) -> Any:
        return old_batch(self, self._worker)

    count = property(lambda self: sum(map(len, self)))

    def __getitem__(self, key: str | SupportsIndex | slice) -> Any:
        return self._batch[key] if isinstance(key, str) else super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        return key in self._batch if isinstance(key, str) else super().__contains__(key)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._batch, name)
