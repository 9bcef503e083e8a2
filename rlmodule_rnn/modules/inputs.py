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
from rlmodule_rnn._util.spaces import leaf_names, leaves_by_path, place_name, value_at
from rlmodule_rnn.layers.masks import choice_sizes, find_key, mask_like_keys
from rlmodule_rnn.layers.scales import RewardScale
from rlmodule_rnn.modules.history import HISTORY, HistoryLength
from rlmodule_rnn.modules.key_uses import KeyUses
from rlmodule_rnn.options import Options

#: In a rollout batch whose observations went through the filter.
NORMALIZED = "rlmodule_rnn_normalized"


class Inputs:
    #: With `normalize_values`, it rescales the previous reward.
    reward_scale: RewardScale | None = None

    def __init__(
        self, obs_space: Any, action_space: spaces.Space, options: Options, given: Container[str]
    ) -> None:
        """`given` names the options that the user set."""
        #: None if there is no mask.
        self.mask_key = mask_key_in(obs_space, options.mask_key, required="mask_key" in given)
        keys = KeyUses(obs_space, options, self.mask_key)
        #: The part of the observation that the policy needs.
        self.space = keys.for_policy
        if options.mask_key and not self.mask_key and choice_sizes(action_space):
            _warn_of_unused_masks(keys.unclaimed)
        self.history_length = HistoryLength(
            actions=int(options.prev_action), rewards=int(options.prev_reward)
        )
        #: The entities that each pointer chooses among, by its part of the action.
        self.pointers = keys.pointers

        own, extra = keys.parts(of_critic=False), keys.parts(of_critic=True)
        leaves = leaves_by_path(obs_space)
        #: The names of all the observation's leaves.
        self.names = leaf_names(obs_space)
        scaled = {x for part in (*own, *extra) for x in part.paths if keys.is_scalable(part, x)}
        #: The positions of the leaves that running statistics may rescale.
        self.scalable = [i for i, path in enumerate(leaves) if path in scaled]
        self._paths, self._critic_paths = (
            [x for p in parts for x in p.paths] for parts in (own, extra)
        )
        self._read_names = [place_name("observation", x) for x in self._paths + self._critic_paths]
        earlier = self.history_length.spaces(obs_space, action_space)
        self._history_keys = list(earlier)
        #: What the policy's encoder reads, and what the critic's reads beside that.
        self.leaves = [*(part.read for part in own), *(leaf for leaf, _ in earlier.values())]
        self.critic_leaves = [part.read for part in extra]

    def values(
        self, batch: Mapping[str, Any], leading_axes: int, with_critics: bool = False
    ) -> list[Tensor]:
        """The policy's, and then those that only the critic reads."""
        obs = batch[Columns.OBS]
        if self._history_keys and HISTORY not in batch:
            raise ValueError(
                "`prev_action` and `prev_reward` need connectors that RLlib does not add. Call "
                "`rlmodule_rnn.configure(config)` before building the algorithm."
            )
        earlier = [batch[HISTORY][key].squeeze(leading_axes) for key in self._history_keys]
        read = [value_at(obs, path) for path in self._paths]
        extra = [value_at(obs, path) for path in self._critic_paths] if with_critics else []
        if is_unobserved():
            refuse_not_finite(self._read_names[: len(read) + len(extra)], read + extra)
            if self.history_length.rewards:
                refuse_not_finite(["reward"], earlier[-1:])
        if self.reward_scale and self.history_length.rewards:
            earlier[-1] = self.reward_scale(earlier[-1])
        return read + earlier + extra


def _warn_of_unused_masks(space: spaces.Space) -> None:
    if keys := mask_like_keys(space):
        warnings.warn(
            f"The observation has {keys[0]!r}, which is read as an ordinary input and masks no "
            f"action. If it is the mask, pass `mask_key={keys[0]!r}`. If not, `mask_key=None`.",
            stacklevel=2,
        )


def mask_key_in(space: spaces.Space, key: str | None, required: bool) -> str | None:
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
