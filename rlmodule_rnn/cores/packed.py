"""Sequences of unequal lengths without their padding, in the order of torch's packed sequences.

First come the first steps of all sequences, the longest sequence first, then their second steps,
and so on. Torch's own layers are slower on a CPU in that form than they are with the padding.
"""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor, nn

from rlmodule_rnn._util.eager import has_backward_hooks, has_hooks, is_unhooked


class Packing:
    def __init__(self, lengths: np.ndarray, width: int) -> None:
        """Of a padded batch `[len(lengths), width]`, whose rows each have a step or more."""
        self.lengths, self.shape = lengths, (len(lengths), width)
        #: The rows by falling length.
        self.order = np.argsort(-lengths, kind="stable")
        #: For each step: its time, its row's place in `order`, and that row.
        self.times, self.ranks = np.nonzero(np.arange(width)[:, None] < lengths[self.order])
        self.rows, self.count = self.order[self.ranks], len(self.times)
        #: How many sequences have a first step, a second one, and so on.
        self.sizes = np.bincount(self.times)
        firsts = self.sizes.cumsum() - self.sizes
        times = np.minimum(np.arange(width), lengths[:, None] - 1)
        self._slots = torch.from_numpy(firsts[times] + self.order.argsort()[:, None])
        self._sources = torch.from_numpy(self.rows * width + self.times)

    def pack(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1).index_select(0, self._sources)

    def unpack(self, y: Tensor) -> Tensor:
        """The padding repeats each row's last step."""
        return y.index_select(0, self._slots.flatten()).unflatten(0, self.shape)

    def last(self, y: Tensor) -> Tensor:
        return y.index_select(0, self._slots[:, -1])


def runs_plainly(rnn: nn.RNNBase, kind: type[nn.RNNBase]) -> bool:
    """Whether calling `rnn` would do the arithmetic of a stock layer on a CPU, and no more."""
    return (
        type(rnn) is kind
        and is_unhooked()
        and not (has_hooks(rnn) or has_backward_hooks(rnn))
        and rnn.bias
        and not (rnn.bidirectional or rnn.dropout or rnn.proj_size)
        and all(w.is_cpu and w.dtype is torch.float32 for w in rnn.all_weights[0])
    )
