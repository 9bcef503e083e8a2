"""An encoder followed by a core."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
import tree
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn.encoders import Encoder
from rlmodule_rnn.nests import with_precision
from rlmodule_rnn.options import Options


class Trunk(nn.Module):
    def __init__(self, leaves: Sequence[spaces.Space], options: Options) -> None:
        super().__init__()
        self.width = int(options.hidden_size)
        self.encoder = Encoder(leaves, options)
        self.core = options.build_core(self.encoder.size)
        self.has_state = bool(tree.flatten(self.core.initial_state()))
        self._is_checked = False

    def forward(
        self, values: Sequence[Tensor], state: Any, dtype: torch.dtype
    ) -> tuple[Tensor, Any]:
        """`dtype` is the module's precision; RLlib hands over float32 whatever that is."""
        x = self.encoder(values, dtype)
        has_time = x.ndim == 3
        y, state = self.remember(x if has_time else x[:, None], state, dtype)
        return y if has_time else y[:, 0], state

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
