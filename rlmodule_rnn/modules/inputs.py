"""Splits a batch into what the encoder reads and the action mask."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn.connectors.history import HISTORY, HistoryLength
from rlmodule_rnn.encoders import is_image
from rlmodule_rnn.masks import find_key
from rlmodule_rnn.options import Options
from rlmodule_rnn.spaces import leaf_spaces, leaf_values, nest_values


class Inputs:
    def __init__(
        self, obs_space: Any, action_space: spaces.Space, model_config: Mapping[str, Any]
    ) -> None:
        options = Options.of(model_config)
        self.obs_space = obs_space
        #: None if there is no mask.
        self.mask_key = _mask_key(obs_space, options.mask_key, required="mask_key" in model_config)
        self.history_length = HistoryLength(
            actions=int(options.prev_action), rewards=int(options.prev_reward)
        )

        leaves = leaf_spaces(obs_space)
        numbered = nest_values(obs_space, range(len(leaves)))
        of_mask = (
            leaf_values(obs_space[self.mask_key], numbered[self.mask_key]) if self.mask_key else []
        )
        others = [i for i in range(len(leaves)) if i not in of_mask]
        # Where the mask is all there is to see, it is the observation too.
        self._read = others or of_mask
        #: The positions of the leaves that running statistics may rescale.
        self.scalable = [
            i
            for i in others
            if isinstance(leaves[i], spaces.Box) and not is_image(leaves[i], options)
        ]

        #: The spaces of `values`.
        self.leaves = [leaves[i] for i in self._read]
        self._history_keys = []
        if options.prev_action:
            self.leaves += leaf_spaces(action_space)
            self._history_keys += [f"actions_{i}" for i in range(len(leaf_spaces(action_space)))]
        if options.prev_reward:
            self.leaves.append(spaces.Box(-np.inf, np.inf, ()))
            self._history_keys.append("rewards")

    def values(self, batch: Mapping[str, Any], leading_axes: int) -> list[Tensor]:
        obs = leaf_values(self.obs_space, batch[Columns.OBS])
        if self._history_keys and HISTORY not in batch:
            raise ValueError(
                "`prev_action` and `prev_reward` need connectors that RLlib does not add. Call "
                "`rlmodule_rnn.configure(config)` before building the algorithm."
            )
        earlier = [batch[HISTORY][key].squeeze(leading_axes) for key in self._history_keys]
        return [obs[i] for i in self._read] + earlier


def _mask_key(space: spaces.Space, key: str | None, required: bool) -> str | None:
    path = find_key(space, key) if key is not None else None
    if path and len(path) > 1:
        raise ValueError(
            f"The observation has {key!r} inside {path[0]!r}, but a mask must be an entry of the "
            "outermost Dict. Move it there, or pass `mask_key=None` to go without masks."
        )
    if path is None and key is not None and required:
        raise ValueError(
            f"`mask_key` is {key!r}, but the observation space has no such entry: {space}. "
            "If a connector or wrapper flattens observations, remove it; this module needs none."
        )
    return key if path else None
