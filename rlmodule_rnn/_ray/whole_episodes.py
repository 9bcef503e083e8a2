"""Mends how RLlib's env runners sample by episodes.

Each such call resets all envs, with the same seed as the first time, and returns the episodes that
end first. So a seeded run replays one start, and with several envs long episodes are thrown away.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray.rllib.utils.metrics import NUM_EPISODES, NUM_EPISODES_LIFETIME

from rlmodule_rnn._ray import Episodes, stock


class _Until:
    """In place of `num_episodes`, which RLlib's loop compares with the number that have ended.

    It never equals that number, so the loop does not leave in the middle of a step.
    """

    def __init__(self, is_enough: Callable[[int], bool]) -> None:
        self._is_enough = is_enough

    def __gt__(self, ended: int) -> bool:
        return not self._is_enough(ended)

    def __le__(self, ended: int) -> bool:
        return False


class EpisodeSampling:
    """Goes before an env runner among the bases.

    For `batch_mode="complete_episodes"`, running episodes go on in the next call. A call for a
    number of episodes, as in evaluation, starts afresh and returns those that started first.
    """

    _seeded_env: Any = None
    #: RLlib's list of running episodes, what their connectors share, and their env.
    _started: tuple[list[Any], dict[str, Any], Any] | None = None
    _can_go_on = _goes_on = False
    #: During a call for a number of episodes, that number and the episodes that count.
    _wanted: int | None = None
    _chosen: list[Any] | None = None

    def surplus_episode_ended(self, env_index: int) -> None:
        """It only kept an env busy, and is in no result."""

    def sample(self: Any, **request: Any) -> Any:
        self._wanted = request.get("num_episodes")
        return stock(super()).sample(**request)

    @property
    def trains_on_whole_episodes(self: Any) -> bool:
        """During a call for episodes: whether those that have not ended go on in the next."""
        return self._wanted is None and self.num_envs > 1

    @contextmanager
    def going_on(self: Any) -> Iterator[None]:
        """In here, the first reset takes up the episodes that the previous such call left."""
        self._goes_on = self._can_go_on and self._started[2] is self.env
        yield
        self._can_go_on = self._needs_initial_reset = True

    def _sample(self: Any, **request: Any) -> Any:
        count, sample = request.get("num_episodes"), stock(super())._sample
        if count is None or isinstance(count, _Until) or self.num_envs == 1:
            return sample(**request)
        if self._wanted is None:
            with self.going_on():
                return sample(**request | {"num_episodes": _Until(lambda ended: ended >= count)})

        chosen = self._chosen = []
        are_over = _Until(lambda _: len(chosen) == count and all(e.is_done for e in chosen))
        try:
            ended = sample(**request | {"num_episodes": are_over})
        finally:
            self._chosen = None
        if surplus := {e.id_ for e in ended} - {e.id_ for e in chosen}:
            reported = self._done_episodes_for_metrics
            reported[:] = [e for e in reported if e.id_ not in surplus]
            self.metrics.log_value(NUM_EPISODES, -len(surplus), reduce="sum")
            self.metrics.log_value(NUM_EPISODES_LIFETIME, -len(surplus), reduce="lifetime_sum")
        return [e for e in ended if e.id_ not in surplus]

    def _reset_envs(
        self: Any, episodes: list[Any], shared_data: dict[str, Any], explore: bool
    ) -> None:
        goes_on, self._goes_on, self._can_go_on = self._goes_on, False, False
        if goes_on:
            episodes[:] = self._started[0]
            shared_data.update(self._started[1])
        else:
            if self._chosen:  # An env has failed.
                self._chosen[:] = [e for e in self._chosen if e.is_done]
            stock(super())._reset_envs(episodes, shared_data, explore)
        self._started = episodes, shared_data, self.env

    def _try_env_reset(self: Any, *, seed: int | None = None, **kwargs: object) -> Any:
        if seed is not None and self._seeded_env is not self.env:
            self._seeded_env = self.env
            # Envs count up from their runner's seed, and the next runner's is only one higher.
            seed += (self.worker_index or 0) * (self.num_envs - 1)
        else:
            seed = None
        return stock(super())._try_env_reset(seed=seed, **kwargs)

    def _new_episode(self: Any, env_index: int, episodes: Any = None, **kwargs: object) -> None:
        stock(super())._new_episode(env_index, episodes, **kwargs)
        if self._chosen is not None and len(self._chosen) < self._wanted:
            self._chosen.append(episodes[env_index])

    def _make_on_episode_callback(self, which: str, index: int, episodes: Episodes) -> None:
        is_surplus = self._chosen is not None and all(
            e is not episodes[index] for e in self._chosen
        )
        if not is_surplus or which == "on_episode_created":
            stock(super())._make_on_episode_callback(which, index, episodes)
        elif which == "on_episode_end":
            self.surplus_episode_ended(index)
