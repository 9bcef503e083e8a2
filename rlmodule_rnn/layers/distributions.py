"""Action distributions for any action space, with or without a time axis.

RLlib's own lose the time axis for nested actions and give NaN on fully masked rows.
Inputs keep RLlib's layout: concatenated logits, mean before log-std, Dict keys sorted.
"""

from __future__ import annotations

import copyreg
import math
from abc import ABCMeta
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from ray.rllib.core.distribution.distribution import Distribution
from torch import Tensor

from rlmodule_rnn._util.eager import is_plain_array, is_unobserved
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import leaf_spaces, leaf_values, nest_values

# Its exponential is zero, yet sums and products of it stay finite.
_MIN_LOG_PROB = -1e9
# The floor keeps Gumbel noise finite, so that it can never lift an illegal action.
_MIN_NOISE = 1e-30
#: Up to this many, NumPy is done before torch has started.
_FEW_LOGITS = 4096
#: Beyond this, a squashed Gaussian only piles up at its bounds.
_WIDEST_LOG_STD = 2.0
_NEARLY_ONE = 1 - 1e-6
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)


class _Part(Protocol):
    """The distribution of one leaf of the action space."""

    def sample(self) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def logp(self, value: Tensor) -> Tensor: ...
    def entropy(self) -> Tensor: ...
    def kl(self, other: Any) -> Tensor: ...
    def probabilities(self) -> Any: ...


def _log_probs(logits: Tensor) -> Tensor:
    return logits.clamp(min=torch.finfo(logits.dtype).min).log_softmax(-1).clamp(min=_MIN_LOG_PROB)


def _draw(log_probs: Tensor) -> Tensor:
    noise = torch.empty_like(log_probs).exponential_().clamp_(min=_MIN_NOISE).log_()
    return (log_probs - noise).argmax(-1)


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs).sum(-1)


def _kl(ours: Tensor, theirs: Tensor) -> Tensor:
    return (ours.exp() * (ours - theirs)).sum(-1)


@cache
def _lowest(dtype: np.dtype) -> np.ndarray:
    return np.array(np.finfo(dtype).min, dtype)


class _Categoricals:
    """Independent choices, one for each element of an action of the given shape."""

    def __init__(
        self, inputs: Tensor, sizes: list[int], starts: list[int], shape: tuple[int, ...]
    ) -> None:
        self.log_probs = [_log_probs(logits) for logits in inputs.split(sizes, -1)]
        self.starts = starts
        self.batch_shape = inputs.shape[:-1]
        self.shape = shape

    def _actions(self, pick: Callable[[Tensor], Tensor]) -> Tensor:
        picked = [pick(p) + start for p, start in zip(self.log_probs, self.starts, strict=True)]
        return torch.stack(picked, dim=-1).reshape(self.batch_shape + self.shape)

    def sample(self) -> Tensor:
        return self._actions(_draw)

    def mode(self) -> Tensor:
        return self._actions(lambda log_probs: log_probs.argmax(-1))

    def logp(self, value: Tensor) -> Tensor:
        indices = value.long().reshape(*self.batch_shape, len(self.starts))
        picked = [
            # Zero padding is outside a space whose `start` is not zero.
            p.gather(-1, (indices[..., i, None] - start).clamp(0, p.shape[-1] - 1))
            for i, (p, start) in enumerate(zip(self.log_probs, self.starts, strict=True))
        ]
        return torch.cat(picked, dim=-1).sum(-1)

    def entropy(self) -> Tensor:
        return _entropy(torch.cat(self.log_probs, dim=-1))

    def probabilities(self) -> list[Tensor]:
        return [log_probs.exp() for log_probs in self.log_probs]

    def kl(self, other: _Categoricals) -> Tensor:
        return _kl(torch.cat(self.log_probs, dim=-1), torch.cat(other.log_probs, dim=-1))


class _Categorical:
    """One choice: the same as `_Categoricals`, in half the operations, and in NumPy for a step."""

    def __init__(self, inputs: Tensor, start: int) -> None:
        self.inputs, self.start = inputs, start
        self._is_small = (
            is_unobserved() and is_plain_array(inputs) and 0 < inputs.numel() <= _FEW_LOGITS
        )
        # At once where it has a gradient, which a first use under `no_grad` would lose.
        self._tensor = None if self._is_small else _log_probs(inputs)
        self._array: np.ndarray | None = None

    @property
    def log_probs(self) -> Tensor:
        if self._tensor is None:
            self._tensor = _log_probs(self.inputs)
        return self._tensor

    def _rows(self) -> np.ndarray:
        """The logits as a matrix, less each row's largest."""
        if self._array is None:
            logits = self.inputs.numpy()
            logits = np.maximum(logits.reshape(-1, logits.shape[-1]), _lowest(logits.dtype))
            self._array = logits - np.maximum.reduce(logits, 1, keepdims=True)
        return self._array

    def _best(self, scores: np.ndarray) -> Tensor:
        index = scores.argmax(1).reshape(self.inputs.shape[:-1])
        return torch.from_numpy(np.asarray(index + self.start) if self.start else index)

    def sample(self) -> Tensor:
        if not self._is_small:
            return _draw(self.log_probs) + self.start
        rows = self._rows()
        noise = np.empty_like(rows)
        torch.from_numpy(noise).exponential_()
        return self._best(rows - np.log(np.maximum(noise, _MIN_NOISE)))

    def mode(self) -> Tensor:
        if not self._is_small:
            return self.log_probs.argmax(-1) + self.start
        return self._best(self.inputs.numpy().reshape(-1, self.inputs.shape[-1]))

    def logp(self, value: Tensor) -> Tensor:
        *batch_shape, size = self.inputs.shape
        # Zero padding is outside a space whose `start` is not zero.
        if self._is_small and is_plain_array(value):
            rows = self._rows()
            chosen = value.numpy().reshape(len(rows)).astype(np.int64, copy=False)
            chosen = chosen - self.start if self.start else chosen
            picked = rows[np.arange(len(rows)), np.arange(size).take(chosen, mode="clip")]
            picked -= np.log(np.add.reduce(np.exp(rows), 1))
            return torch.from_numpy(np.maximum(picked, _MIN_LOG_PROB).reshape(batch_shape))
        index = (value.long().reshape(*batch_shape, 1) - self.start).clamp(0, size - 1)
        return self.log_probs.gather(-1, index).squeeze(-1)

    def entropy(self) -> Tensor:
        return _entropy(self.log_probs)

    def probabilities(self) -> Tensor:
        return self.log_probs.exp()

    def kl(self, other: _Categorical) -> Tensor:
        return _kl(self.log_probs, other.log_probs)


class _Gaussian:
    def __init__(self, inputs: Tensor, shape: tuple[int, ...]) -> None:
        self.mean, self.log_std = inputs.chunk(2, dim=-1)
        self.action_shape = inputs.shape[:-1] + shape

    def sample(self) -> Tensor:
        noise = torch.randn_like(self.mean)
        return (self.mean + noise * self.log_std.exp()).reshape(self.action_shape)

    def mode(self) -> Tensor:
        return self.mean.reshape(self.action_shape)

    def logp(self, value: Tensor) -> Tensor:
        z = (value.reshape(self.mean.shape) - self.mean) / self.log_std.exp()
        return (-0.5 * z.square() - self.log_std - _HALF_LOG_TWO_PI).sum(-1)

    def entropy(self) -> Tensor:
        return (self.log_std + 0.5 + _HALF_LOG_TWO_PI).sum(-1)

    def probabilities(self) -> None:
        return None

    def kl(self, other: _Gaussian) -> Tensor:
        log_ratio = self.log_std - other.log_std
        z = (self.mean - other.mean) / other.log_std.exp()
        return (0.5 * ((2 * log_ratio).exp() + z.square() - 1) - log_ratio).sum(-1)


class SquashedGaussian(_Gaussian):
    """Through tanh, so between -1 and 1. RLlib's greedy action skips the tanh."""

    def __init__(self, inputs: Tensor, shape: tuple[int, ...] = (-1,)) -> None:
        super().__init__(inputs, shape)
        self.log_std = self.log_std.clamp(max=_WIDEST_LOG_STD)

    def sample(self) -> Tensor:
        return super().sample().tanh()

    def mode(self) -> Tensor:
        return super().mode().tanh()

    def _logp_before_tanh(self, x: Tensor) -> Tensor:
        log_slope = 2 * (math.log(2) - x - torch.nn.functional.softplus(-2 * x))
        return super().logp(x) - log_slope.reshape(self.mean.shape).sum(-1)

    def logp(self, value: Tensor) -> Tensor:
        return self._logp_before_tanh(value.clamp(-_NEARLY_ONE, _NEARLY_ONE).atanh())

    def sample_with_logp(self) -> tuple[Tensor, Tensor]:
        """Exact also where the tanh has rounded to 1, which `logp` cannot undo."""
        x = super().sample()
        return x.tanh(), self._logp_before_tanh(x)

    def entropy(self) -> Tensor:
        """An estimate from one sample; there is no closed form."""
        return -self.sample_with_logp()[1]


@dataclass(frozen=True)
class Head:
    """How many distribution inputs one leaf of the action space takes, and what they mean."""

    width: int
    build: Callable[[Tensor], _Part]


def _categorical_head(sizes: ArrayLike, starts: ArrayLike, shape: tuple[int, ...]) -> Head:
    size_list = np.broadcast_to(sizes, shape).ravel().tolist()
    start_list = np.broadcast_to(starts, shape).ravel().tolist()
    build = partial(_Categoricals, sizes=size_list, starts=start_list, shape=shape)
    return Head(sum(size_list), build)


def head_for(leaf: spaces.Space, zero_based: bool = False) -> Head:
    """The head of a leaf space. `zero_based` ignores `start`, as the old stack did."""
    if isinstance(leaf, spaces.Discrete):
        return Head(int(leaf.n), partial(_Categorical, start=0 if zero_based else int(leaf.start)))
    if isinstance(leaf, spaces.MultiDiscrete):
        return _categorical_head(leaf.nvec, 0 if zero_based else leaf.start, leaf.shape)
    if isinstance(leaf, spaces.MultiBinary):
        return _categorical_head(2, 0, leaf.shape)
    if type(leaf) is spaces.Box and np.issubdtype(leaf.dtype, np.signedinteger):
        # RLlib adds `low` when it normalises actions.
        return _categorical_head(int(leaf.high.max()) - int(leaf.low.min()) + 1, 0, leaf.shape)
    if isinstance(leaf, spaces.Box):
        return Head(2 * math.prod(leaf.shape), partial(_Gaussian, shape=leaf.shape))
    raise ValueError(
        f"There is no default distribution for the action space {leaf}. Use Discrete, "
        "MultiDiscrete, MultiBinary or Box, alone or in a Dict or Tuple."
    )


class _MadeForSpace(ABCMeta):
    """The type of the classes that `for_space` and `squashed` make, which have no path."""

    #: The call that makes the class again.
    recipe: tuple[Any, ...]


copyreg.pickle(_MadeForSpace, lambda cls: vars(cls).get("recipe") or cls.__qualname__)


class ActionDistribution(Distribution):
    """The product of one distribution for each leaf. `for_space` makes a usable subclass."""

    space: ClassVar[spaces.Space]
    heads: ClassVar[list[Head]]

    def __init__(self, parts: list[_Part], greedy: bool = False) -> None:
        self.parts = parts
        self.greedy = greedy

    @classmethod
    def for_space(cls, space: spaces.Space, zero_based: bool = False) -> type[ActionDistribution]:
        heads = [head_for(leaf, zero_based) for leaf in leaf_spaces(space)]
        return cls._subclass(space, heads, recipe=(cls.for_space, (space, zero_based)))

    @classmethod
    def squashed(cls, box: spaces.Box) -> type[ActionDistribution]:
        head = Head(head_for(box).width, partial(SquashedGaussian, shape=box.shape))
        return cls._subclass(box, [head], recipe=(cls.squashed, (box,)))

    @classmethod
    def _subclass(cls, space: spaces.Space, heads: list[Head], recipe: tuple[object, ...]) -> Any:
        members = {"space": space, "heads": heads, "recipe": recipe}
        return _MadeForSpace(cls.__name__, (cls,), members)

    @classmethod
    def required_input_dim(cls, space: spaces.Space | None = None, **kwargs: object) -> int:
        return sum(head.width for head in cls.heads)

    @classmethod
    def from_logits(cls, logits: Tensor, **kwargs: object) -> ActionDistribution:
        if logits.dtype in (torch.float16, torch.bfloat16):
            logits = logits.float()
        if len(cls.heads) == 1 and cls.heads[0].width == logits.shape[-1]:
            return cls([cls.heads[0].build(logits)])
        inputs = logits.split([head.width for head in cls.heads], dim=-1)
        return cls([head.build(x) for head, x in zip(cls.heads, inputs, strict=True)])

    def to_deterministic(self) -> ActionDistribution:
        return type(self)(self.parts, greedy=True)

    def sample(self, **kwargs: object) -> Any:
        drawn = [part.mode() if self.greedy else part.sample() for part in self.parts]
        return nest_values(self.space, [x.detach() if x.requires_grad else x for x in drawn])

    def rsample(self, **kwargs: object) -> Any:
        if not all(isinstance(part, _Gaussian) for part in self.parts):
            raise NotImplementedError("Only float Box actions have a differentiable sample.")
        return nest_values(self.space, [part.sample() for part in self.parts])

    def logp(self, value: Nest, **kwargs: object) -> Tensor:
        values = leaf_values(self.space, value)
        return _total([part.logp(x) for part, x in zip(self.parts, values, strict=True)])

    def probabilities(self, action: Nest) -> Any:
        """Those of each discrete choice, given the other parts of `action`. None for a Box."""
        return nest_values(self.space, [part.probabilities() for part in self.parts])

    def entropy(self, **kwargs: object) -> Tensor:
        return _total([part.entropy() for part in self.parts])

    def kl(self, other: ActionDistribution, **kwargs: object) -> Tensor:
        return _total([ours.kl(its) for ours, its in zip(self.parts, other.parts, strict=True)])


def _total(terms: list[Tensor]) -> Tensor:
    return sum(terms[1:], start=terms[0])
