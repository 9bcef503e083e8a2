"""An opponent that plays at random. Checkpoints name this class by its path."""

from __future__ import annotations

from typing import Any

import torch
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule

from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values, nest_values
from rlmodule_rnn.layers.dependent import distribution_for, mask_for
from rlmodule_rnn.layers.encoders import is_array
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.modules.inputs import mask_key_in
from rlmodule_rnn.options import Options


class RandomModule(RLModule):
    """It is no torch module, so that no learner builds an optimizer for it."""

    framework = "torch"
    model_config: dict[str, Any]

    def __init__(self, *args: object, catalog_class: object = None, **kwargs: object) -> None:
        super().__init__(*args, **kwargs)  # The algorithm's catalog would warn about the spaces.

    def setup(self) -> None:
        given, space = self.model_config, self.observation_space
        key = mask_key_in(space, given.get("mask_key", Options.mask_key), "mask_key" in given)
        self.action_dist_cls = distribution_for(self.action_space, given.get("depends_on"))
        self.mask = (
            mask_for(self.action_space, space[key], key, given.get("depends_on")) if key else None
        )

    def get_inference_action_dist_cls(self) -> Any:
        return self.action_dist_cls

    get_exploration_action_dist_cls = get_train_action_dist_cls = get_inference_action_dist_cls

    def _forward(self, batch: Batch, **kwargs: object) -> dict[str, Any]:
        obs, space = batch[Columns.OBS], self.observation_space
        rows = next(
            len(x)
            for s, x in zip(leaf_spaces(space), leaf_values(space, obs), strict=True)
            if is_array(s)
        )
        logits = torch.zeros(rows, self.action_dist_cls.required_input_dim())
        logits = self.mask(logits, obs[self.mask.key]) if self.mask else logits
        distribution = self.action_dist_cls.from_logits(logits)
        drawn = leaf_values(self.action_space, distribution.sample())
        # RLlib rescales from between -1 and 1 to the bounds.
        pairs = zip(leaf_spaces(self.action_space), drawn, strict=True)
        even = (2 * torch.rand_like(x) - 1 if isinstance(s, spaces.Box) else x for s, x in pairs)
        actions = nest_values(self.action_space, even)
        return {
            Columns.ACTIONS: actions,
            Columns.ACTION_DIST_INPUTS: logits,
            Columns.ACTION_LOGP: distribution.logp(actions),
        }
