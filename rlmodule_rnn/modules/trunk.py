"""An encoder followed by a core."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import torch
import tree
from gymnasium import spaces
from torch import Tensor, nn

from rlmodule_rnn._util.nests import map_leaves, with_precision
from rlmodule_rnn.cores import CORES, GRU, LSTM, CoreState
from rlmodule_rnn.cores.packed import Packing
from rlmodule_rnn.layers.encoders import OwnPart
from rlmodule_rnn.options import Options

_OWN_CORES = frozenset(CORES.values())


class Trunk(nn.Module):
    def __init__(self, leaves: Sequence[spaces.Space | OwnPart], options: Options) -> None:
        super().__init__()
        self.width = int(options.hidden_size)
        self.encoder = options.build_encoder(leaves)
        #: How many of the module's inputs it reads.
        self.count = sum(self.encoder.counts)
        self.core = options.build_core(self.encoder.size)
        with torch.enable_grad():
            initial = tree.flatten(self.core.initial_state())
        self.has_state = bool(initial)
        if any(x.requires_grad for x in initial):
            warnings.warn(
                f"The initial state of {type(self.core).__name__} cannot be learned, since RLlib "
                "stores states as plain arrays. Keep the state as its difference from the "
                "parameter: start from zeros, add the parameter in `forward`, and subtract it "
                "from the state that you return.",
                stacklevel=2,
            )
        self._is_checked = False

    @property
    def starts_from_zeros(self) -> bool:
        return type(self.core) in _OWN_CORES

    def initial_state(self) -> Any:
        # A user's core may hand out its own parameters or buffers.
        return map_leaves(lambda x: x.detach().clone(), self.core.initial_state())

    def forward(
        self, values: Sequence[Tensor], state: CoreState, dtype: torch.dtype
    ) -> tuple[Tensor, Any]:
        """`dtype` is the module's precision; RLlib hands over float32 whatever that is."""
        x = self.encoder(values, dtype)
        has_time = x.ndim == 3
        y, state = self.remember(x if has_time else x[:, None], state, dtype)
        return y if has_time else y[:, 0], state

    @property
    def can_run_packed(self) -> bool:
        return type(self.core) in (LSTM, GRU) and self.core.can_run_packed

    def run_packed(
        self, values: Sequence[Tensor], state: CoreState, packing: Packing
    ) -> tuple[Tensor, Any]:
        """The same as a call, on packed steps. The new state is None if the core gives none."""
        x = self.encoder(values, torch.float32)
        return self.core.run_packed(x, with_precision(state, torch.float32), packing)

    def remember(self, x: Tensor, state: CoreState, dtype: torch.dtype) -> tuple[Tensor, Any]:
        """The core's part, on encoded steps `[B, T, F]`."""
        state = with_precision(state, dtype)
        y, new_state = self.core(x, state)
        if not self._is_checked:
            self._check(x, state, y, new_state)
        return y, new_state

    def _check(self, x: Tensor, state: CoreState, y: Tensor, new_state: CoreState) -> None:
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
