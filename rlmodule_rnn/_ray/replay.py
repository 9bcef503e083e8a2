"""What subclasses of RLlib's replay buffers need."""

from __future__ import annotations

from abc import ABCMeta
from typing import Any

from ray.rllib.utils.replay_buffers.episode_replay_buffer import EpisodeReplayBuffer


def stock_name(buffer_class: type) -> str:
    return next(cls.__name__ for cls in buffer_class.__mro__ if cls.__module__.startswith("ray."))


class PassesForItsParentsName(ABCMeta):
    """Lets a class be the `type` of a `replay_buffer_config`.

    RLlib searches the type as it would a string, and SAC takes only its own buffers' names. An
    import path would not do, since Tune turns it into the class.
    """

    def __contains__(cls, text: str) -> bool:
        return text in stock_name(cls)

    def __eq__(cls, other: object) -> bool:
        return other is cls or (isinstance(other, str) and other == stock_name(cls))

    __hash__ = ABCMeta.__hash__


def sources(buffer: EpisodeReplayBuffer, drawn: list[Any]) -> list[Any]:
    """The stored episode of each piece that the latest `sample` gave."""
    if hasattr(buffer, "_module_to_indices"):
        ids = [piece.multi_agent_episode_id for piece in drawn]
    elif hasattr(buffer, "_tree_idx_to_sample_idx"):  # Its pieces have new ids.
        steps = (buffer._tree_idx_to_sample_idx[node] for node in buffer._last_sampled_indices)
        return [
            buffer.episodes[buffer._indices[i][0] - buffer._num_episodes_evicted] for i in steps
        ]
    else:
        ids = [piece.id_ for piece in drawn]
    found = [
        buffer.episodes[buffer.episode_id_to_index[id_] - buffer._num_episodes_evicted]
        for id_ in ids
    ]
    return [
        episode if piece.agent_id is None else episode.agent_episodes[piece.agent_id]
        for piece, episode in zip(drawn, found, strict=True)
    ]
