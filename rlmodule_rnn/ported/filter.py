"""`observation_filter="MeanStdFilter"` as the old stack applied it."""

from __future__ import annotations

import copy
import warnings
from collections import defaultdict
from typing import Any

import numpy as np
import tree
from gymnasium import spaces
from ray.rllib.connectors.connector_v2 import ConnectorV2

from rlmodule_rnn._ray import Episodes
from rlmodule_rnn._util.finite import refuse_not_finite
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import children, leaf_names, leaf_values
from rlmodule_rnn._util.statistics import RunningFilter, statistics_name
from rlmodule_rnn.layers.masks import mask_like_keys
from rlmodule_rnn.ported.preprocessing import Preprocessor, processed_space


def filtered_space(space: spaces.Space) -> Any:
    """What the filter hands to a module, marked so that the module is not run without it."""
    flat: Any = copy.copy(processed_space(space))
    flat.is_filtered = True
    return flat


class OldMeanStdFilter(RunningFilter, ConnectorV2):
    """Rescales the flat, preprocessed observation, one-hots and masks too, without clipping."""

    def __init__(
        self, *args: object, multi_agent: bool = False, readers: str = "", **kwargs: object
    ) -> None:
        """`readers` is "ports" or "user" where such modules might read a mask."""
        self._multi_agent, self._readers = multi_agent, readers
        super().__init__(*args, **kwargs)

    def recompute_output_observation_space(
        self, input_observation_space: spaces.Space, input_action_space: spaces.Space
    ) -> Any:
        given = input_observation_space
        by_agent = dict(children(given, sort=False)) if self._multi_agent else {None: given}
        for key in mask_like_keys(given)[:1] if self._readers else ():
            self._object_to(key)
        self._spaces = by_agent
        self._preprocessors = {agent: Preprocessor(space) for agent, space in by_agent.items()}
        flat: dict[Any, Any] = {agent: filtered_space(space) for agent, space in by_agent.items()}
        return spaces.Dict(flat) if self._multi_agent else flat[None]

    def _object_to(self, key: str) -> None:
        if self._readers == "user":
            raise ValueError(
                '`observation_filter="MeanStdFilter"` flattens the observation and rescales its '
                f"mask {key!r}. Remove it, and normalise the other entries in your module or in "
                "an env wrapper. The library's specs have `normalize_observations=True` for this."
            )
        warnings.warn(
            f'`observation_filter="MeanStdFilter"` also rescales the mask {key!r}, as it did on '
            "the old stack, so illegal actions may be taken. Remove the filter, and normalise the "
            "other entries in an env wrapper.",
            stacklevel=2,
        )

    def __call__(self, *, batch: dict[str, Any], episodes: Episodes, **kwargs: Any) -> Any:
        by_module = defaultdict(list)
        for episode in self.single_agent_episode_iterator(episodes):
            owner = episode.agent_id if episode.agent_id in self._spaces else episode.module_id
            flat = self._flat(owner, episode.get_observations(-1))
            by_module[episode.module_id].append((episode, flat))
            episode.observation_space = self._preprocessors[owner].observation_space
        for name, own in by_module.items():
            rows = self._scaled(name, np.array([flat for _, flat in own]), kwargs.get("explore"))
            for (episode, _), row in zip(own, rows, strict=True):
                episode.set_observations(new_data=np.asarray(row), at_indices=-1)
        return batch

    @property
    def space_of_episodes(self) -> spaces.Space:
        """Where there is one agent."""
        return self._preprocessors[None].observation_space

    def of_all_envs(self, module: object, obs: Nest, explore: bool) -> np.ndarray:
        """What a call does for a single agent, on observations with a row for each env."""
        return self._scaled(None, self._flat(None, obs), explore)

    def _flat(self, owner: object, obs: Nest) -> np.ndarray:
        flat = self._preprocessors[owner].transform(obs)
        if not np.isfinite(flat).all():
            space = self._spaces[owner]
            parts = map(tree.flatten, leaf_values(space, obs))
            refuse_not_finite(leaf_names(space), (np.hstack([*map(np.ravel, x), 0]) for x in parts))
        return flat

    def _scaled(self, name: str | None, rows: np.ndarray, explore: bool | None) -> np.ndarray:
        # Back to its own type, which for integer observations truncates, as it did.
        return self.standardise(statistics_name(name), rows, explore).astype(rows.dtype)
