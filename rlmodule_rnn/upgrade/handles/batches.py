"""Sampled episodes as the `SampleBatch` that `worker.sample()` and `on_sample_end` gave."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, SupportsIndex

import numpy as np
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import MultiAgentBatch, SampleBatch, concat_samples

from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn._util.nests import stack
from rlmodule_rnn.policies.trajectories import POSTPROCESSED, all_of, bookkeeping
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


def plain_trajectory(
    episode: SingleAgentEpisode,
    policy: ModulePolicy,
    config: AlgorithmConfig,
    last_obs: np.ndarray | None = None,
) -> SampleBatch:
    """`last_obs` is for one that the filter has not seen yet."""
    count = len(episode)
    obs = [episode.get_observations(t) for t in range(count + 1)]
    if old_setting(config, "observation_filter") == "NoFilter":
        obs = list(map(policy.preprocessor.transform, obs))
    obs[-1] = obs[-1] if last_obs is None else last_obs
    columns = bookkeeping(episode) | {
        Columns.OBS: stack(obs[:-1]),
        Columns.NEXT_OBS: stack(obs[1:]),
        Columns.ACTIONS: stack([episode.get_actions(t) for t in range(count)]),
    }
    for key in episode.extra_model_outputs.keys() & KEPT_OUTPUTS:
        columns[key] = np.array(episode.get_extra_model_outputs(key))
    if POSTPROCESSED in episode.extra_model_outputs:
        columns |= all_of(episode.get_extra_model_outputs(POSTPROCESSED))
    return SampleBatch(columns)


def old_batch(episodes: Sequence[Any], worker: RolloutWorker) -> Any:
    config, parts = worker.runner.config, defaultdict(list)
    for own in ConnectorV2.single_agent_episode_iterator(list(episodes), False):
        if len(own):
            name = own.module_id or DEFAULT_MODULE_ID
            parts[name].append(plain_trajectory(own, worker.policy_map[name], config))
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
