"""What one agent, or one batch of envs, carries through an episode."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import torch
import tree
from numpy.typing import ArrayLike
from ray.rllib.core.columns import Columns

from rlmodule_rnn._util.nests import where_rows
from rlmodule_rnn._util.spaces import leaf_values, nest_values
from rlmodule_rnn.agent.observations import ObservationReader
from rlmodule_rnn.agent.own_connectors import ConnectorEpisode, OwnConnectors
from rlmodule_rnn.agent.step import PolicyStep


class Actor:
    def __init__(
        self, step: PolicyStep, connectors: OwnConnectors | None, agent_id: Hashable, module_id: str
    ) -> None:
        self.step = step
        self.reader = ObservationReader(
            connectors.space_of(agent_id) if connectors else step.scaling.space
        )
        self._new_episode = connectors and partial(
            ConnectorEpisode, connectors, agent_id, module_id, step.action_space
        )
        self._memory: dict[str, Any] = {}
        self._episodes: list[ConnectorEpisode] = []
        #: 0 before the first step.
        self.rows = 0

    def restart(self, rows: Any) -> None:
        """Forget the episodes of these rows, given by index or as one flag for each."""
        chosen = np.zeros(self.rows, bool)
        try:
            chosen[rows if len(np.atleast_1d(rows)) else []] = True
        except IndexError:
            raise ValueError(
                f"`rows` must be indices below {self.rows}, or {self.rows} flags, not {rows!r}."
            ) from None
        if not chosen.any():
            return
        restarted = partial(where_rows, torch.from_numpy(chosen))
        self._memory = tree.map_structure(
            restarted, self.step.initial_memory(self.rows), self._memory
        )
        if self._new_episode:
            for row in chosen.nonzero()[0]:
                self._episodes[row] = self._new_episode()

    def act(
        self, obs: list[np.ndarray], reward: ArrayLike | None, explore: bool
    ) -> list[np.ndarray]:
        """The leaves of the env's action, for the leaves of its observation."""
        step, rows = self.step, len(obs[0])
        if rows != self.rows:
            self._start(rows)
        rewards = self._rewards(reward) if step.history.rewards or self._episodes else None
        columns = None
        if self._episodes:
            obs, columns = self._through_connectors(obs, rewards, explore)
        with torch.inference_mode():
            tensors = list(map(torch.from_numpy, obs))
            actions, _, memory = step.decide(tensors, rewards, self._memory, explore, columns)
            if self._episodes:
                actions = self._from_connectors(actions, explore)
            self._memory = step.remember(actions, memory)
            pairs = zip(step.action_leaves, step.for_env(actions), strict=True)
            return [x.numpy().astype(leaf.dtype) for leaf, x in pairs]

    def _start(self, rows: int) -> None:
        memory = self.step.initial_memory(rows)
        if self.rows and (self._episodes or tree.flatten(memory)):
            raise ValueError(
                f"The agent is in the middle of {self.rows} episodes, but got {rows} observations. "
                "Call `reset()` before changing the size of the batch."
            )
        self._memory, self.rows = memory, rows
        if self._new_episode:
            self._episodes = [self._new_episode() for _ in range(rows)]

    def _rewards(self, reward: ArrayLike | None) -> torch.Tensor | None:
        if reward is None:
            if self.step.history.rewards and self._memory["started"].any():
                raise ValueError(
                    "This policy reads the previous reward. Pass it, as in `agent.act(obs, "
                    "reward=reward)`, or call `agent.reset()` if a new episode has begun."
                )
            return None
        rewards = np.array(reward, np.float32).reshape(-1)
        if len(rewards) != self.rows or np.isnan(rewards).any():
            raise ValueError(f"Expected a reward for each of {self.rows} observations: {reward!r}.")
        return torch.from_numpy(rewards)

    def _through_connectors(
        self, obs: list[np.ndarray], rewards: torch.Tensor | None, explore: bool
    ) -> tuple[list[np.ndarray], dict[str, Any]]:
        seen = [
            episode.observe(
                nest_values(self.reader.space, [x[row] for x in obs]),
                None if rewards is None else float(self.step.clipped(rewards[row])),
                explore,
            )
            for row, episode in enumerate(self._episodes)
        ]
        columns = tree.map_structure(lambda *rows: np.stack(rows), *seen)
        leaves = leaf_values(self.step.scaling.space, columns.pop(Columns.OBS))
        return leaves, tree.map_structure(
            lambda x: torch.from_numpy(x.astype(np.float32) if x.dtype.kind == "f" else x), columns
        )

    def _from_connectors(self, actions: list[torch.Tensor], explore: bool) -> list[torch.Tensor]:
        space = self.step.action_space
        rows = [
            leaf_values(
                space, episode.act(nest_values(space, [x.numpy()[i] for x in actions]), explore)
            )
            for i, episode in enumerate(self._episodes)
        ]
        return [torch.from_numpy(np.stack(leaf)) for leaf in zip(*rows, strict=True)]
