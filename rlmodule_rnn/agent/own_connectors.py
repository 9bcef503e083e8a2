"""Runs the connectors that the user's config added, on episodes as an env runner would."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import tree
from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rlmodule_rnn._util.nests import Nest

#: An endless episode is cut back to this many steps.
_LOOKBACK = 1000


@dataclass(frozen=True)
class OwnConnectors:
    to_module: Sequence[ConnectorV2]
    to_env: Sequence[ConnectorV2]
    #: The env's own. With many agents, a Dict by agent.
    observation_space: Any
    multi_agent: bool
    #: What the connectors get as `rl_module`.
    module: Any

    def space_of(self, agent_id: Hashable) -> spaces.Space:
        if not self.multi_agent:
            return self.observation_space
        if agent_id not in self.observation_space.spaces:
            raise ValueError(
                f"The checkpoint's connectors know the agents {list(self.observation_space)}, "
                f"not {agent_id!r}. Pass one of them as `agent_id`."
            )
        return self.observation_space[agent_id]


class ConnectorEpisode:
    """The episode of one agent in one env."""

    def __init__(
        self,
        connectors: OwnConnectors,
        agent_id: Hashable,
        module_id: str | None,
        action_space: spaces.Space,
    ) -> None:
        self._connectors = connectors
        ids = {"agent_id": agent_id, "module_id": module_id} if connectors.multi_agent else {}
        self._episode = SingleAgentEpisode(
            observation_space=connectors.space_of(agent_id), action_space=action_space, **ids
        )
        self._action: Any = None
        self._shared: dict[str, Any] = {}

    def observe(self, obs: Nest, reward: float | None, explore: bool) -> dict[str, Any]:
        """The module's columns for this step, without a batch axis."""
        if self._action is None:
            self._episode.add_env_reset(obs)
        else:
            if len(self._episode) >= _LOOKBACK:
                self._episode = self._episode.cut(len_lookback_buffer=_LOOKBACK)
            # So that a connector which reads the missing reward is found out.
            self._episode.add_env_step(obs, self._action, np.nan if reward is None else reward)
        columns = self._run(self._connectors.to_module, {}, explore)
        columns.setdefault(Columns.OBS, self._episode.get_observations(-1))
        if reward is None and any(np.isnan(x).any() for x in tree.flatten(columns)):
            raise ValueError(
                "One of the checkpoint's connectors reads rewards. Pass the reward for the "
                "previous action, as in `agent.act(obs, reward=reward)`, after a `reset()`."
            )
        return columns

    def act(self, action: Nest, explore: bool) -> Any:
        batch: dict[str, Any] = {}
        ConnectorV2.add_batch_item(batch, Columns.ACTIONS, action, self._episode)
        columns = self._run(self._connectors.to_env, batch, explore)
        if Columns.ACTIONS_FOR_ENV in columns:
            raise ValueError(
                f"A module-to-env connector writes {Columns.ACTIONS_FOR_ENV!r}, which `Agent` does "
                "not follow. Apply that change in a gymnasium.ActionWrapper instead."
            )
        self._action = columns[Columns.ACTIONS]
        return self._action

    def _run(
        self, connectors: Sequence[ConnectorV2], batch: dict[str, Any], explore: bool
    ) -> dict[str, Any]:
        for connector in connectors:
            try:
                batch = connector(
                    rl_module=self._connectors.module,
                    batch=batch,
                    episodes=[self._episode],
                    explore=explore,
                    shared_data=self._shared,
                    metrics=None,
                )
            except (AttributeError, KeyError) as error:
                raise ValueError(
                    f"The connector {type(connector).__name__} failed ({error!r}). `Agent` gives "
                    "it one agent's observations, actions and rewards, but no infos, logits or "
                    "other agents. Move what needs those into an env wrapper."
                ) from error
        return {
            column: (next(iter(items.values())) if isinstance(items, dict) else items)[-1]
            for column, items in batch.items()
        }
