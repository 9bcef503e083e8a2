"""What one agent, or one batch of envs, carries through an episode."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
import torch
import tree
from numpy.typing import ArrayLike
from ray.rllib.core.columns import Columns

from rlmodule_rnn._util.nests import map_leaves, where_rows
from rlmodule_rnn._util.spaces import leaf_values, nest_values
from rlmodule_rnn.agent.critic import CriticMemory
from rlmodule_rnn.agent.observations import ObservationReader
from rlmodule_rnn.agent.own_connectors import ConnectorEpisode, OwnConnectors
from rlmodule_rnn.agent.step import PolicyStep


class Actor:
    def __init__(
        self, step: PolicyStep, connectors: OwnConnectors | None, agent_id: Hashable, module_id: str
    ) -> None:
        self.step = step
        space = connectors.space_of(agent_id) if connectors else step.scaling.space
        self.reader = ObservationReader(space, ignored=() if connectors else step.scaling.ignored)
        self._new_episode = connectors and partial(
            ConnectorEpisode, connectors, agent_id, module_id, step.action_space
        )
        self._memory: dict[str, Any] = {}
        self._episodes: list[ConnectorEpisode] = []
        self._critic: CriticMemory | None = None
        #: What the module got at the latest step, the memory before it, and its outputs.
        self._latest: tuple[Any, ...] = ()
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
        self._start_critic()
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
            seen: dict[str, Any] = {}
            actions, logits, memory = step.decide(
                tensors, rewards, self._memory, explore, columns, seen
            )
            self._latest = seen, self._memory, logits, actions
            if self._critic:
                self._critic.note(seen)
            if self._episodes:
                actions = self._from_connectors(actions, explore)
            self._memory = step.remember(actions, memory)
            pairs = zip(step.action_leaves, step.for_env(actions), strict=True)
            return [x.numpy().astype(leaf.dtype) for leaf, x in pairs]

    def judged(self) -> tuple[Any, float | None]:
        """The probabilities and the value of the one step that was just taken."""
        seen, memory, logits, actions = self._latest
        with torch.inference_mode():
            value = (
                self._critic.catch_up() if self._critic else self.step.value(seen, memory, logits)
            )
            probabilities = self.step.probabilities(logits, actions)
        arrays = tree.map_structure(lambda x: x if x is None else x[0].numpy(), probabilities)
        return arrays, None if value is None else value.item()

    @staticmethod
    def act_together(
        actors: Sequence[Actor],
        obs: list[np.ndarray],
        rewards: Sequence[float | None],
        explore: bool,
    ) -> list[np.ndarray]:
        """One step of the policy that they share, with a row for each of them."""
        for actor in (actor for actor in actors if actor.rows != 1):
            actor._start(1)
        if actors[0]._new_episode:
            rows = (
                x.act([leaf[i : i + 1] for leaf in obs], rewards[i], explore)
                for i, x in enumerate(actors)
            )
            return list(map(np.concatenate, zip(*rows, strict=True)))
        joint = copy.copy(actors[0])
        joint._memory = tree.map_structure(lambda *xs: torch.cat(xs), *(x._memory for x in actors))
        joint._critic, joint.rows = None, len(actors)
        given = (x._rewards(reward) for x, reward in zip(actors, rewards, strict=True))
        earned = (
            [0.0 if x is None else x.item() for x in given] if joint.step.history.rewards else None
        )
        leaves = joint.act(obs, earned, explore)
        for row, actor in enumerate(actors):
            own = itemgetter(slice(row, row + 1))
            actor._memory = tree.map_structure(own, joint._memory)
            if actor._critic:
                actor._critic.note(map_leaves(own, joint._latest[0]))
        return leaves

    def get_memory(self) -> dict[str, np.ndarray]:
        if self._new_episode:
            raise ValueError(
                "This policy trained with connectors of your own, whose memory is no arrays. "
                "Pickle the whole Agent instead."
            )
        if not self.rows:
            self._start(1)
        if self._critic:
            self._critic.catch_up()
        paths = tree.flatten_with_path(self._whole_memory)
        return {".".join(map(str, path)): x.numpy().copy() for path, x in paths}

    def set_memory(self, given: Mapping[str, ArrayLike]) -> None:
        """For an actor that has not started."""
        arrays = {key: np.asarray(given[key]) for key in given}
        self._start(next((len(x) for x in arrays.values() if x.ndim), 1))
        own = self.get_memory()
        expected, found = ({key: x.shape for key, x in one.items()} for one in (own, arrays))
        if found != expected:
            raise ValueError(f"This policy's memory has the shapes {expected}, not {found}.")
        if any(np.isnan(x).any() for x in arrays.values()):
            raise ValueError("This memory holds NaN. Pass what `get_memory` returned.")
        tensors = [torch.from_numpy(arrays[key].astype(x.dtype)) for key, x in own.items()]
        self._memory = tree.unflatten_as(self._whole_memory, tensors)
        if self._critic:
            self._critic.state = self._memory.pop("critic")

    @property
    def _whole_memory(self) -> dict[str, Any]:
        return self._memory | ({"critic": self._critic.state} if self._critic else {})

    def _start_critic(self) -> None:
        # Only `decide` gives values, and it takes one observation.
        self._critic = CriticMemory.if_needed(self.step.critic) if self.rows == 1 else None

    def _start(self, rows: int) -> None:
        memory = self.step.initial_memory(rows)
        if self.rows and (self._episodes or tree.flatten(memory)):
            raise ValueError(
                f"The agent is in the middle of {self.rows} episodes, but got {rows} observations. "
                "Call `reset()` before changing the size of the batch."
            )
        self._memory, self.rows = memory, rows
        self._start_critic()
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
