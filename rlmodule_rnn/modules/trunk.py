"""An encoder followed by a core."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import tree
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn.cores import CORES, GRU, LSTM
from rlmodule_rnn.eager import is_unobserved
from rlmodule_rnn.encoders import Encoder
from rlmodule_rnn.modules.padding import without_padding
from rlmodule_rnn.nests import map_leaves, with_precision
from rlmodule_rnn.options import Options


class Trunk(nn.Module):
    def __init__(self, leaves: Sequence[spaces.Space], options: Options) -> None:
        super().__init__()
        self.width = int(options.hidden_size)
        self.encoder = Encoder(leaves, options)
        self.core = options.build_core(self.encoder.size)
        self.has_state = bool(tree.flatten(self.core.initial_state()))
        self._is_checked = False
        self._is_gated = type(self.core) in (LSTM, GRU)
        self._weights = sum(p.numel() for p in self.parameters()) if self._is_gated else 0

    def initial_state(self) -> Any:
        core = self.core
        state = core.initial_state()
        # A user's core may hand out its own parameters or buffers.
        return (
            state
            if type(core) in CORES.values()
            else map_leaves(lambda x: x.detach().clone(), state)
        )

    def forward(
        self, values: Sequence[Tensor], state: Any, dtype: torch.dtype
    ) -> tuple[Tensor, Any]:
        """`dtype` is the module's precision; RLlib hands over float32 whatever that is."""
        x = self.encoder(values, dtype)
        has_time = x.ndim == 3
        y, state = self.remember(x if has_time else x[:, None], state, dtype)
        return y if has_time else y[:, 0], state

    def over_sequences(
        self, values: Sequence[Tensor], state: Any, dtype: torch.dtype, lengths: Any
    ) -> tuple[Tensor, Any]:
        """The same as a call, but for padding, on which it spends less. `lengths` may be None."""
        run = partial(self, dtype=dtype)
        # A GPU does padding for free, and a user's core may keep statistics over the batch.
        if not (isinstance(lengths, Tensor) and self._is_gated and values[0].is_cpu):
            return run(values, state)
        if not is_unobserved() or lengths.shape != values[0].shape[:1]:
            return run(values, state)
        return without_padding(run, values, state, lengths, self._weights)

    def remember(self, x: Tensor, state: Any, dtype: torch.dtype) -> tuple[Tensor, Any]:
        """The core's part, on encoded steps `[B, T, F]`."""
        state = with_precision(state, dtype)
        y, new_state = self.core(x, state)
        if not self._is_checked:
            self._check(x, state, y, new_state)
        return y, new_state

    def _check(self, x: Tensor, state: Any, y: Tensor, new_state: Any) -> None:
        name, expected = type(self.core).__name__, (*x.shape[:2], self.width)
        if y.shape != expected:
            raise ValueError(
                f"The core {name} returned {tuple(y.shape)}, not [B, T, hidden_size] = {expected}."
            )
        before, after = (tree.map_structure(lambda s: list(s.shape), s) for s in (state, new_state))
        if self.has_state and before != after:
            raise ValueError(
                f"The core {name} took state of shapes {before} and returned {after}. Return the "
                "same structure and shapes, batch axis first."
            )
        # With one row, a misplaced batch axis can still have the right shape.
        self._is_checked = len(x) > 1
