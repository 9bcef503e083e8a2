"""`observation_filter="MeanStdFilter"` as the old stack applied it."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np
from gymnasium import spaces

from rlmodule_rnn.connectors.filters import RunningFilter, statistics_name
from rlmodule_rnn.ported.preprocessing import Preprocessor, processed_space


def filtered_space(space: spaces.Space) -> Any:
    """What the filter hands to a module, marked so that the module is not run without it."""
    flat: Any = copy.copy(processed_space(space))
    flat.is_filtered = True
    return flat


class OldMeanStdFilter(RunningFilter):
    """Rescales the flat, preprocessed observation, one-hots and masks too, without clipping."""

    def __init__(self, *args: Any, multi_agent: bool = False, **kwargs: Any) -> None:
        self._multi_agent = multi_agent
        super().__init__(*args, **kwargs)

    def recompute_output_observation_space(
        self, input_observation_space: Any, input_action_space: Any
    ) -> Any:
        by_agent = (
            input_observation_space.spaces if self._multi_agent else {None: input_observation_space}
        )
        self._preprocessors = {agent: Preprocessor(space) for agent, space in by_agent.items()}
        flat: dict[Any, Any] = {agent: filtered_space(space) for agent, space in by_agent.items()}
        return spaces.Dict(flat) if self._multi_agent else flat[None]

    def __call__(self, *, batch: Any, episodes: Any, **kwargs: Any) -> Any:
        for episode in self.single_agent_episode_iterator(episodes):
            preprocessor = (
                self._preprocessors.get(episode.agent_id) or self._preprocessors[episode.module_id]
            )
            flat = preprocessor.transform(episode.get_observations(-1))
            scaled = self.standardise(
                statistics_name(episode.module_id), flat, kwargs.get("explore")
            )
            # Back to its own type, which for integer observations truncates, as it did.
            episode.set_observations(new_data=np.asarray(scaled).astype(flat.dtype), at_indices=-1)
            episode.observation_space = preprocessor.observation_space
        return batch
