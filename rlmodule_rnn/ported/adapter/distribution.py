"""Gives a legacy action distribution the new stack's interface, with or without a time axis."""

from __future__ import annotations

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import torch
import tree
from gymnasium import Space
from ray.rllib.core.distribution.distribution import Distribution
from torch import Tensor

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values, nest_values
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.ported.views import flatten_actions


@dataclass(eq=False)
class ForModel:
    """Stands where RLlib expects a class. A legacy distribution also needs its model."""

    model: BaseModule
    space: Space
    #: Whether the old stack left nested actions unflattened.
    raw_actions: bool
    build: Any
    width: int

    def required_input_dim(self, space: Space | None = None, **kwargs: object) -> int:
        return self.width

    def from_logits(self, logits: Tensor, **kwargs: object) -> Adapted:
        # A copy, since legacy code edits its inputs in place.
        legacy = self.build(logits.reshape(-1, self.width).clone(), self.model)
        return Adapted(self, legacy, logits.shape[:-1])


@dataclass(eq=False)
class Adapted(Distribution):
    maker: ForModel
    legacy: Any
    leading: torch.Size
    greedy: bool = False
    _drawn: Any = None

    @staticmethod
    def required_input_dim(space: Space, **kwargs: object) -> int:
        raise NotImplementedError("Ask the module's `get_train_action_dist_cls()`.")

    def to_deterministic(self) -> Adapted:
        return Adapted(self.maker, self.legacy, self.leading, greedy=True)

    def rsample(self, **kwargs: object) -> Nest:
        raise NotImplementedError("A legacy distribution has no `rsample`.")

    def sample(self, **kwargs: object) -> Nest:
        with torch.no_grad():
            drawn = self.legacy.deterministic_sample() if self.greedy else self.legacy.sample()
        parts, leaves = (
            list(map(torch.as_tensor, tree.flatten(drawn))),
            leaf_spaces(self.maker.space),
        )
        if len(parts) == 1 and len(leaves) > 1:  # One row for a whole Tuple.
            parts = list(parts[0].split([math.prod(leaf.shape) for leaf in leaves], 1))
        pairs = zip(parts, leaves, strict=True)
        shaped = [part.reshape(self.leading + leaf.shape) for part, leaf in pairs]
        self._drawn = nest_values(self.maker.space, shaped)
        return self._drawn

    def logp(self, value: Nest, **kwargs: object) -> Tensor:
        if value is self._drawn and self.greedy:
            return torch.zeros(self.leading)
        if value is self._drawn:
            with contextlib.suppress(NotImplementedError):
                return self._by_step(self.legacy.sampled_action_logp())
        space = self.maker.space
        pairs = zip(leaf_values(space, value), leaf_spaces(space), strict=True)
        rows = [x.reshape(-1, *leaf.shape) for x, leaf in pairs]
        actions = nest_values(space, [x.long() if x.dtype == torch.int32 else x for x in rows])
        stored = actions if self.maker.raw_actions else flatten_actions(actions, space)
        return self._by_step(self.legacy.logp(stored))

    def entropy(self, **kwargs: object) -> Tensor:
        return self._by_step(self.legacy.entropy())

    def kl(self, other: Adapted, **kwargs: object) -> Tensor:
        return self._by_step(self.legacy.kl(other.legacy))

    def _by_step(self, terms: Tensor) -> Tensor:
        return terms.unflatten(0, self.leading)
