"""Lays an observation's action mask over the policy's logits."""

from __future__ import annotations

import difflib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import (
    CATEGORICAL,
    NESTED,
    KeyPath,
    category_counts,
    children,
    leaf_spaces,
    leaves_by_path,
    place_name,
    value_at,
)
from rlmodule_rnn.layers.distributions import head_for

_MASK_NAME = re.compile(
    "masks?|.*(act|action|move|legal|valid|avail|available)s?mask(s|ing)?"
    "|((il)?legal|(in)?valid|avail|available|allowed)(act|action|move)s?"
)
ILLEGAL = torch.finfo(torch.float32).min


def find_key(space: spaces.Space, key: str) -> KeyPath | None:
    """Where a Dict in `space` has `key`, outermost first."""
    if isinstance(space, spaces.Dict) and key in space.spaces:
        return (key,)
    for name, child in children(space):
        if path := find_key(child, key):
            return (name, *path)
    return None


def mask_like_keys(space: spaces.Space) -> list[str]:
    """The keys, at any depth, that are named as people name action masks."""
    found: list[str] = []
    for key, child in children(space):
        word = re.sub("[^a-z]", "", str(key).lower())
        is_near = difflib.SequenceMatcher(None, word, "actionmask").ratio() > 0.8
        found += [key] if is_near or _MASK_NAME.fullmatch(word) else mask_like_keys(child)
    return found


def choice_sizes(action_space: spaces.Space) -> list[int]:
    """The number of options of each discrete choice, in the order of the logits."""
    sizes: list[int] = []
    for leaf in leaf_spaces(action_space):
        if isinstance(leaf, spaces.MultiBinary):
            sizes += [2] * math.prod(leaf.shape)
        elif isinstance(leaf, CATEGORICAL):
            sizes += np.ravel(category_counts(leaf)).tolist()
    return sizes


def _size(mask_space: spaces.Space, place: str) -> int:
    for leaf in leaf_spaces(mask_space):
        if not isinstance(leaf, (spaces.Box, spaces.MultiBinary, spaces.MultiDiscrete)):
            raise ValueError(f"The mask {place} must be a Box or a MultiBinary, not {leaf}.")
    return sum(math.prod(leaf.shape) for leaf in leaf_spaces(mask_space))


def _pieces(
    action: spaces.Space, mask: Any, start: int, path: KeyPath, key: str
) -> Iterator[tuple[list[KeyPath], list[int]]]:
    """For each part of the mask, the paths of its leaves and the logits that they govern."""
    place = place_name(key, path)
    if isinstance(action, NESTED) and isinstance(mask, NESTED):
        offsets = {}
        for name, child in children(action):
            offsets[name] = start
            start += sum(head_for(leaf).width for leaf in leaf_spaces(child))
        for name, mask_name in matching_names(action, mask, place).items():
            if choice_sizes(action[name]):
                yield from _pieces(
                    action[name], mask[mask_name], offsets[name], (*path, mask_name), key
                )
        return

    sizes, size = choice_sizes(action), _size(mask, place)
    logits: list[int] = []
    for leaf in leaf_spaces(action):
        width = head_for(leaf).width
        logits += range(start, start + width) if choice_sizes(leaf) else []
        start += width
    if isinstance(action, spaces.MultiBinary) and size == len(sizes):
        logits = logits[1::2]  # One entry for each bit says whether it may be set.
    if (
        isinstance(action, spaces.Dict)
        and sum(bool(choice_sizes(s)) for _, s in children(action)) > 1
    ):
        raise ValueError(f"The mask {place} must be a Dict with the action's keys, {list(action)}.")
    if isinstance(mask, spaces.Dict):
        raise ValueError(f"The mask {place} is a Dict, but the action space {action} is not.")
    parts = [_size(part, place) for _, part in children(mask)]
    if size != len(logits) or (parts and parts != sizes):
        detail = f", or a Tuple of sizes {sizes}" if len(sizes) > 1 else ""
        raise ValueError(
            f"The mask {place} has {parts or size} entries, but the action space {action} needs "
            f"{sum(sizes)}{detail}."
        )
    yield [(*path, *inner) for inner in leaves_by_path(mask)], logits


def matching_names(action: Any, mask: Any, place: str) -> dict[Any, Any]:
    """Part of the action -> part of the mask. Continuous parts need no entry."""
    names = [name for name, _ in children(action)]
    given = [name for name, _ in children(mask)]
    discrete = [name for name in names if choice_sizes(action[name])]
    if (
        isinstance(action, spaces.Dict)
        and isinstance(mask, spaces.Dict)
        and set(given) <= set(names)
    ):
        return {name: name for name in given}
    if isinstance(action, spaces.Tuple) and isinstance(mask, spaces.Tuple):
        for covered in (names, discrete):
            if len(given) == len(covered):
                return dict(zip(covered, given, strict=True))
    raise ValueError(f"The mask {place} has the parts {given}, but the action has {names}.")


class ActionMask(nn.Module):
    """Called with logits and a mask of `mask_space`, it rules out the illegal actions."""

    logit_index: Tensor
    choice_of_logit: Tensor

    def __init__(
        self, action_space: spaces.Space, mask_space: spaces.Space, key: str = "action_mask"
    ) -> None:
        super().__init__()
        self.key = key
        if not choice_sizes(action_space):
            raise ValueError(
                f"The observation has the mask {key!r}, but {action_space} has no discrete part "
                "to mask. Pass `mask_key=None` to read it as an ordinary observation."
            )
        pieces = list(_pieces(action_space, mask_space, 0, (), key))
        #: The leaves of the mask that are read.
        self.paths = [path for paths, _ in pieces for path in paths]
        # A Box's inputs count as one choice, which is never masked.
        sizes = [
            n for s in leaf_spaces(action_space) for n in choice_sizes(s) or [head_for(s).width]
        ]
        self.choices = len(sizes)
        covered = [i for _, logits in pieces for i in logits]
        self.covers_all = covered == list(range(sum(sizes)))
        choice_of_logit = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        self.register_buffer(
            "logit_index", torch.tensor(covered, dtype=torch.long), persistent=False
        )
        self.register_buffer("choice_of_logit", choice_of_logit, persistent=False)

    def forward(self, logits: Tensor, mask: Nest) -> Tensor:
        """A choice with no legal option, as in padding and final observations, stays unmasked."""
        parts = [value_at(mask, path).reshape(*logits.shape[:-1], -1) for path in self.paths]
        values = torch.cat(parts, dim=-1) if len(parts) > 1 else parts[0]
        if values.shape[-1] != len(self.logit_index):
            raise ValueError(
                f"The mask {self.key!r} has {values.shape[-1]} entries, but its space and the "
                f"action space have {len(self.logit_index)}."
            )
        legal = values.bool()
        if values.dtype != torch.bool and (values != legal).any():
            raise ValueError(
                f"The mask {self.key!r} holds {values[values != legal][0].item():g}, but only 0 "
                "and 1 are allowed. If a filter changed it, use `normalize_observations=True` "
                "instead, which leaves the mask alone."
            )
        if not self.covers_all:
            legal = torch.ones_like(logits, dtype=torch.bool).index_copy(
                -1, self.logit_index, legal
            )
        if self.choices == 1:
            any_legal = legal.any(-1, keepdim=True)
        else:
            counts = logits.new_zeros(*logits.shape[:-1], self.choices)
            counts.index_add_(-1, self.choice_of_logit, legal.to(counts.dtype))
            any_legal = counts[..., self.choice_of_logit] > 0
        return logits.masked_fill(any_legal & ~legal, ILLEGAL)
