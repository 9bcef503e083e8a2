"""Running normalisation of observations."""

from __future__ import annotations

from typing import Any

import numpy as np
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core.rl_module.rl_module import RLModule

from rlmodule_rnn._ray import Episodes
from rlmodule_rnn._util.finite import refuse_not_finite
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
        for episode in self.single_agent_episode_iterator(episodes if rl_module else []):
            module = module_of(rl_module, episode)
            if not is_normalized(module):
                continue
            space = module.observation_space
            leaves = leaf_values(space, episode.get_observations(-1))
            scalable, names = module.inputs.scalable, module.inputs.names
            refuse_not_finite((names[i] for i in scalable), (leaves[i] for i in scalable))
            for i in scalable:
                name = statistics_name(episode.module_id, i)
                scaled = self.standardise(name, leaves[i], kwargs.get("explore"))
                leaves[i] = np.asarray(scaled.clip(-CLIP, CLIP), np.float32)
            # In the episode, so that the learner sees what the policy saw.
            episode.set_observations(new_data=nest_values(space, leaves), at_indices=-1)
            self.add_batch_item(batch, NORMALIZED, np.True_, episode)
        return batch
