"""Splits a batch into what the encoder reads and the action mask."""

from __future__ import annotations

import warnings
from collections.abc import Container, Mapping
from typing import Any

from gymnasium import spaces
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn._util.eager import is_unobserved
from rlmodule_rnn._util.finite import refuse_not_finite
from rlmodule_rnn._util.spaces import leaf_names, leaf_spaces, leaf_values, leaves_by_path
from rlmodule_rnn.layers.encoders import is_image
from rlmodule_rnn.layers.masks import choice_sizes, find_key, mask_like_keys
from rlmodule_rnn.modules.history import HISTORY, HistoryLength
from rlmodule_rnn.options import Options

#: In a rollout batch whose observations went through the filter.
NORMALIZED = "rlmodule_rnn_normalized"


class Inputs:
    def __init__(
        self, obs_space: Any, action_space: spaces.Space, options: Options, given: Container[str]
    ) -> None:
        """`given` names the options that the user set."""
        self.obs_space = obs_space
        #: None if there is no mask.
        self.mask_key = _mask_key(obs_space, options.mask_key, required="mask_key" in given)
        if options.mask_key and not self.mask_key and choice_sizes(action_space):
            _warn_of_unused_masks(obs_space)
        self.history_length = HistoryLength(
            actions=int(options.prev_action), rewards=int(options.prev_reward)
        )

        leaves, paths = leaf_spaces(obs_space), leaves_by_path(obs_space)
        of_mask = [i for i, path in enumerate(paths) if self.mask_key and path[0] == self.mask_key]
        others = [i for i in range(len(leaves)) if i not in of_mask]
        # Where the mask is all there is to see, it is the observation too.
        self._read = others or of_mask
        #: The positions of the leaves that running statistics may rescale.
        self.scalable = [
            i
            for i in others
            if isinstance(leaves[i], spaces.Box) and not is_image(leaves[i], options.conv_filters)
        ]

        #: The spaces of `values`.
        self.leaves = [leaves[i] for i in self._read]
        #: Those of all the observation's leaves.
        self.names = leaf_names(obs_space)
        self._read_names = [self.names[i] for i in self._read]
        earlier = self.history_length.spaces(obs_space, action_space)
        self.leaves += [leaf for leaf, _ in earlier.values()]
        self._history_keys = list(earlier)

    def values(self, batch: Mapping[str, Any], leading_axes: int) -> list[Tensor]:
        obs = leaf_values(self.obs_space, batch[Columns.OBS])
        if self._history_keys and HISTORY not in batch:
            raise ValueError(
                "`prev_action` and `prev_reward` need connectors that RLlib does not add. Call "
                "`rlmodule_rnn.configure(config)` before building the algorithm."
            )
        earlier = [batch[HISTORY][key].squeeze(leading_axes) for key in self._history_keys]
        read = [obs[i] for i in self._read]
        if is_unobserved():
            refuse_not_finite(self._read_names, read)
            if self.history_length.rewards:
                refuse_not_finite(["reward"], earlier[-1:])
        return read + earlier


def _warn_of_unused_masks(space: spaces.Space) -> None:
    if keys := mask_like_keys(space):
        warnings.warn(
            f"The observation has {keys[0]!r}, which is read as an ordinary input and masks no "
            f"action. If it is the mask, pass `mask_key={keys[0]!r}`. If not, `mask_key=None`.",
            stacklevel=2,
        )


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
