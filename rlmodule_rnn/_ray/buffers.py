"""An episode's buffers, whose getters and setters take several times as long as their work."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer


def contents(buffer: InfiniteLookbackBuffer) -> tuple[Any, int]:
    """A list of items or a nest of arrays, and the index in it of the chunk's first step."""
    return buffer.data, buffer.lookback


def latest(buffer: InfiniteLookbackBuffer) -> Any:
    """The last item of a running episode's buffer."""
    return buffer.data[-1]


def finalize(episode: SingleAgentEpisode, stack: Callable[[list[Any]], Any]) -> None:
    buffers = episode.observations, episode.actions, episode.rewards
    for buffer in (*buffers, *episode.extra_model_outputs.values()):
        if not buffer.finalized:
            buffer.data, buffer.finalized = stack(buffer.data), True


def repeat_last_step(episode: SingleAgentEpisode, repeat_last_row: Callable[[Any], Any]) -> None:
    """Append the last step again, without its reward."""
    episode.t += 1
    episode.rewards.append(0.0)
    buffers = episode.observations, episode.infos, episode.actions
    for buffer in (*buffers, *episode.extra_model_outputs.values()):
        if buffer.finalized:
            buffer.data = repeat_last_row(buffer.data)
        else:
            buffer.data.append(buffer.data[-1])


def extend(
    episode: SingleAgentEpisode,
    columns: Sequence[Any],
    outputs: dict[str, Any],
    extended: Callable[..., Any],
) -> None:
    """Set each buffer to `extended(its items, its column)`: observations, actions, rewards."""
    pairs = list(
        zip((episode.observations, episode.actions, episode.rewards), columns, strict=True)
    )
    for name, column in outputs.items():
        pairs.append((episode.extra_model_outputs.setdefault(name, type(episode.infos)()), column))
    for buffer, column in pairs:
        buffer.data = extended(buffer.data, column)
        buffer.finalized = not isinstance(buffer.data, list)


def set_times(episode: SingleAgentEpisode, first: float, last: float, is_new: bool) -> None:
    """What the episode's reported duration is taken from."""
    if is_new or episode._start_time is None:
        episode._start_time = first
    episode._last_step_time = last


def add_output(episode: SingleAgentEpisode, name: str, data: Any) -> None:
    """One item for each of its steps, and none from before it was cut."""
    buffer = episode.extra_model_outputs[name] = InfiniteLookbackBuffer()
    buffer.data, buffer.finalized = data, not isinstance(data, list)
