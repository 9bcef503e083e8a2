"""Lets each agent's chunk of a multi-agent episode start from that agent's own state.

RLlib finds it by looking back a fixed number of env steps, in which a waiting agent has not
acted. So the rollout notes the state in the episode, and the learner puts it back.
"""

from __future__ import annotations

from typing import Any

from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns

from rlmodule_rnn import _ray
from rlmodule_rnn._ray import Episodes, buffers
from rlmodule_rnn._ray.cuts import keep_last_observations

_STATES = "rlmodule_rnn_states"

TWO_LEARNERS = (
    "RLlib cannot split episodes between learners where agents take turns or join late: it fails "
    "or hangs. Use `num_learners=0` or 1."
)


class NoteStates(ConnectorV2):
    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: object) -> Any:
        for episode in episodes:
            keep_last_observations(episode)
            for agent in episode.get_agents_that_stepped():
                own = episode.agent_episodes[agent]
                if len(own) and Columns.STATE_OUT in own.extra_model_outputs:
                    notes = episode.custom_data.setdefault(_STATES, {})
                    # This chunk's first state, and the one that would start the next chunk.
                    kept = {t: s for t, s in notes.get(agent, {}).items() if t == own.t_started}
                    latest = buffers.latest(own.extra_model_outputs[Columns.STATE_OUT])
                    notes[agent] = kept | {own.t: latest}
        return batch


class RestoreStates(ConnectorV2):
    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: object) -> Any:
        for episode in episodes:
            for agent, states in episode.custom_data.get(_STATES, {}).items():
                own = episode.agent_episodes.get(agent)
                if (
                    own is not None
                    and own.t_started in states
                    and Columns.STATE_OUT in own.extra_model_outputs
                ):
                    _ray.set_lookback(own, Columns.STATE_OUT, states[own.t_started])
        return batch


class RefuseTurns(ConnectorV2):
    """For several learners, where agents stop acting together only after the first step."""

    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: object) -> Any:
        for episode in episodes:
            keep_last_observations(episode)
            if any(
                not own.is_done and own.t != episode.env_t
                for own in episode.agent_episodes.values()
            ):
                raise ValueError(TWO_LEARNERS)
        return batch
