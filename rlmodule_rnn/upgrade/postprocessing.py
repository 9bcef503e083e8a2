"""Post-processes trajectories on an env runner, where the old stack did and in its order."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import SampleBatch

from rlmodule_rnn._ray.remnants import old_setting
from rlmodule_rnn.connectors.rewards import ClipRewards
from rlmodule_rnn.policies.learning import postprocess
from rlmodule_rnn.policies.trajectories import AGENT_INDEX, attach, trajectory_of
from rlmodule_rnn.upgrade.handles.batches import plain_trajectory
from rlmodule_rnn.upgrade.handles.episodes import ONLY_AGENT, Episode
from rlmodule_rnn.upgrade.versions import is_before

if TYPE_CHECKING:
    from rlmodule_rnn.upgrade.callbacks import Callbacks
    from rlmodule_rnn.upgrade.handles.workers import RolloutWorker

#: An agent's policy id, its batch, and what its model would get next.
Piece = tuple[str, SampleBatch, Mapping[str, Any]]


def _by_agent(chunk: Any) -> dict[Hashable, SingleAgentEpisode]:
    found = getattr(chunk, "agent_episodes", {ONLY_AGENT: chunk})
    return {agent: own for agent, own in found.items() if len(own)}


class Postprocessor:
    def __init__(self, worker: RolloutWorker, callbacks: Callbacks) -> None:
        self._worker, self._callbacks = worker, callbacks
        #: By the id of RLlib's episode: the old one, and the batches of one that has ended.
        self._episodes: dict[str, Episode] = {}
        self._finished: dict[str, dict[Hashable, SampleBatch]] = {}
        #: Whether another agent's batch comes as `(policy_id, policy, batch)`, or without the id.
        self._with_ids = not is_before(worker.runner.config, 2, 3)
        self._is_form_known = False

    def episode_started(self, *, episode: Any, env_index: int, **kwargs: object) -> None:
        old = self._worker.adapters[env_index].episode
        running = {id(adapter.episode) for adapter in self._worker.adapters}
        self._episodes = {key: x for key, x in self._episodes.items() if id(x) in running}
        self._episodes[episode.id_] = old

    def episode_ended(self, *, episode: Any, env_index: int, **kwargs: object) -> None:
        old = self._worker.adapters[env_index].episode
        # With many agents, RLlib's connectors get the last step only after this call.
        waiting = episode.get_agents_that_stepped() if hasattr(episode, "agent_episodes") else ()
        self._finished[episode.id_] = self._run(episode, old, waiting)

    def sample_ended(self, *, samples: Sequence[Any], **kwargs: object) -> None:
        finished, self._finished = self._finished, {}
        for chunk in samples:
            if chunk.id_ not in finished:
                finished[chunk.id_] = self._run(chunk, self._episodes[chunk.id_], ())
            for agent, own in _by_agent(chunk).items():
                if self._worker.old_policy(own.module_id or DEFAULT_MODULE_ID):
                    attach(own, finished[chunk.id_][agent])

    def _run(self, chunk: Any, episode: Episode, waiting: Any) -> dict[Hashable, SampleBatch]:
        def attempt() -> dict[Hashable, SampleBatch]:
            agents = _by_agent(chunk).items()
            pieces = {a: self._piece(own, episode, a, a in waiting) for a, own in agents}
            return self.postprocess(pieces, episode)

        episode.chunk = chunk
        try:
            batches = attempt()
        except (IndexError, TypeError, ValueError) as error:
            # The form depended on `enable_connectors`, which the new stack has no place for.
            if self._is_form_known:
                raise
            self._with_ids = not self._with_ids
            try:
                batches = attempt()
            except Exception:
                raise error from None
        self._is_form_known |= len(batches) > 1 or not hasattr(chunk, "agent_episodes")
        for agent, batch in batches.items():
            episode.postprocessed[episode.policy_for(agent)] = batch
        return batches

    def _piece(
        self, own: SingleAgentEpisode, episode: Episode, agent: Hashable, is_waiting: bool
    ) -> Piece:
        worker, name = self._worker, own.module_id or DEFAULT_MODULE_ID
        config, handle, policy = (
            worker.runner.config,
            worker.policy_map[name],
            worker.old_policy(name),
        )
        needs_filter = is_waiting and old_setting(config, "observation_filter") != "NoFilter"
        last_obs = handle.prepared(own.get_observations(-1)) if needs_filter else None
        if policy:
            batch, following = trajectory_of(policy, own, last_obs)
        else:
            batch, following = plain_trajectory(own, handle, config, last_obs), {}
        batch[AGENT_INDEX] = np.full(len(own), episode.agent_index(agent))
        batch[Columns.EPS_ID] = np.full(len(own), episode.episode_id)
        if is_waiting and (clipper := worker.connector(ClipRewards)):
            batch[Columns.REWARDS][-1] = clipper.clip(batch[Columns.REWARDS][-1])
        if not is_before(config, 2, 3):  # Since then, a step has the info of its observation.
            batch[Columns.INFOS] = np.array(own.get_infos()[:-1], object)
        return name, batch, following

    def postprocess(
        self, pieces: Mapping[Hashable, Piece], episode: Episode
    ) -> dict[Hashable, SampleBatch]:
        worker, batches = self._worker, {}
        originals = {
            agent: (name, worker.policy_map[name], batch)[not self._with_ids :]
            for agent, (name, batch, _) in pieces.items()
        }
        for agent, (name, batch, following) in pieces.items():
            if policy := worker.old_policy(name):
                policy.config["enable_connectors"] = self._with_ids
                others = {other: entry for other, entry in originals.items() if other != agent}
                batch = postprocess(policy, batch, following, others, episode)
            batches[agent] = batch
        for agent, batch in batches.items():
            given: dict[str, Any] = {
                "episode": episode,
                "agent_id": agent,
                "policy_id": pieces[agent][0],
            }
            given |= {"postprocessed_batch": batch, "original_batches": originals}
            self._callbacks.call("on_postprocess_trajectory", **given)
        return batches
