"""Running normalisation of observations."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModule

from rlmodule_rnn._ray import Episodes
from rlmodule_rnn._util.finite import refuse_not_finite
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import leaf_values, nest_values
from rlmodule_rnn._util.statistics import RunningFilter, statistics_name
from rlmodule_rnn.connectors.history import module_of
from rlmodule_rnn.modules.inputs import NORMALIZED

#: How many standard deviations the library's modules see at most.
CLIP = 10.0


def is_normalized(module: RLModule) -> bool:
    """Whether it is one of the library's modules, with `normalize_observations`."""
    return hasattr(module, "spec_name") and module.options.normalize_observations


class NormalizeObservations(RunningFilter, ConnectorV2):
    """For the library's modules: rescales Box leaves, but neither masks nor images."""

    def __call__(
        self, *, rl_module: RLModule, batch: dict[str, Any], episodes: Episodes, **kwargs: Any
    ) -> Any:
        by_module = defaultdict(list)
        for episode in self.single_agent_episode_iterator(episodes if rl_module else []):
            if is_normalized(module_of(rl_module, episode)):
                by_module[episode.module_id].append(episode)
                self.add_batch_item(batch, NORMALIZED, np.True_, episode)
        for name, own in by_module.items():
            module = module_of(rl_module, own[0])
            space = module.observation_space
            rows = [leaf_values(space, episode.get_observations(-1)) for episode in own]
            columns = self._scaled(
                module, name, list(zip(*rows, strict=True)), kwargs.get("explore")
            )
            for episode, *leaves in zip(own, *columns, strict=True):
                # In the episode, so that the learner sees what the policy saw.
                episode.set_observations(new_data=nest_values(space, leaves), at_indices=-1)
        return batch

    def of_all_envs(self, module: RLModule, obs: Nest, explore: bool) -> Any:
        """The same for a single agent's observations, which have a row for each env."""
        space = module.observation_space
        return nest_values(space, self._scaled(module, None, leaf_values(space, obs), explore))

    def _scaled(
        self, module: RLModule, name: str | None, columns: list[Any], explore: bool | None
    ) -> list[Any]:
        scalable, names = module.inputs.scalable, module.inputs.names
        refuse_not_finite((names[i] for i in scalable), (columns[i] for i in scalable))
        for i in scalable:
            scaled = self.standardise(statistics_name(name, i), columns[i], explore)
            columns[i] = scaled.clip(-CLIP, CLIP).astype(np.float32)
        return columns
