"""The observation filters with their statistics fixed, on batches of tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import torch
from gymnasium import spaces
from torch import Tensor

from rlmodule_rnn._util.spaces import nest_values
from rlmodule_rnn._util.statistics import Moments
from rlmodule_rnn.connectors.filters import CLIP
from rlmodule_rnn.ported.preprocessing import preprocess


class Scaling:
    def __init__(
        self,
        space: spaces.Space,
        by_leaf: Mapping[int | None, Moments],
        ignored: Collection[str] = (),
    ) -> None:
        """`space` is the module's. The leaf None is the old `MeanStdFilter`'s flat observation."""
        #: That of the observations which go in.
        self.space = getattr(space, "original_space", space) if None in by_leaf else space
        #: The keys that they may have beside those.
        self.ignored = frozenset(ignored)
        self._by_leaf = {
            leaf: [torch.tensor(x, dtype=torch.float64) for x in (moments.mean, moments.scale)]
            for leaf, moments in by_leaf.items()
        }

    def __call__(self, leaves: list[Tensor]) -> list[Tensor]:
        leaves = list(leaves)
        for i, (mean, scale) in self._by_leaf.items():
            if i is None:
                flat = preprocess(nest_values(self.space, leaves), self.space)
                return [((flat.double() - mean) / scale).to(flat.dtype)]
            leaves[i] = ((leaves[i].double() - mean) / scale).clamp(-CLIP, CLIP).float()
        return leaves
