"""What must be the same on the fast path and on RLlib's own."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
import tree
from ray.rllib.utils.typing import EpisodeType

_CLOCKS = ("time", "duration", "throughput", "connector", "sum_episodes_length")


def contents(episode: EpisodeType) -> tuple[Any, ...]:
    """All that an episode holds but its ID and its clock."""
    if hasattr(episode, "agent_episodes"):
        agents = {agent: contents(own) for agent, own in episode.agent_episodes.items()}
        return agents, type(episode).__name__, episode.env_t, episode.is_done, episode.custom_data
    named = {
        name: getattr(episode, name) for name in ("observations", "actions", "rewards", "infos")
    }
    buffers = {
        k: (v.data, v.lookback, v.finalized)
        for k, v in (named | episode.extra_model_outputs).items()
    }
    flags = episode.t, episode.t_started, episode.is_terminated, episode.is_truncated
    return copy.deepcopy((buffers, flags, str(episode.observation_space), episode.custom_data))


def reported(metrics: dict[str, Any]) -> dict[tuple[str, ...], Any]:
    """Metrics without those that depend on the clock."""
    return {
        path: stats.peek()
        for path, stats in tree.flatten_with_path(metrics)
        if path != ("sample",)
        and not any(word in str(path).replace("lifetime", "") for word in _CLOCKS)
    }


def first_difference(ours: object, theirs: object, tolerance: float = 0.0) -> tuple | None:
    """The path at which two nests differ in structure, type or value."""
    mine, other = (dict(tree.flatten_with_path(nest)) for nest in (ours, theirs))
    for path in mine | other:
        if path not in mine or path not in other:
            return path
        x, y = np.asarray(mine[path]), np.asarray(other[path])
        if (x.shape, x.dtype) != (y.shape, y.dtype):
            return path
        if x.dtype.kind != "O" and x.tobytes() == y.tobytes():
            continue  # Most are, and `allclose` is slow.
        if x.dtype.kind == "f":
            is_same = np.allclose(x, y, rtol=tolerance, atol=tolerance, equal_nan=True)
        else:
            is_same = np.array_equal(x, y)
        if not is_same:
            return path
    return None
