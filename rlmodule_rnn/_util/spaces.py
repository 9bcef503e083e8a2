"""Walking nested gymnasium spaces together with their values."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

# Asked about first: Dict and Tuple are abstract collections, for which `isinstance` is slow.
_LEAVES = frozenset([spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary])


def leaf_spaces(space: spaces.Space) -> list[Any]:
    """The leaves of `space`. Dict keys are sorted, as RLlib lays out actions."""
    if type(space) in _LEAVES:
        return [space]
    if isinstance(space, spaces.Dict):
        return [leaf for key in sorted(space.spaces) for leaf in leaf_spaces(space[key])]
    if isinstance(space, spaces.Tuple):
        return [leaf for child in space.spaces for leaf in leaf_spaces(child)]
    return [space]


def leaf_values(space: spaces.Space, value: Any) -> list[Any]:
    """The parts of `value`, in the order of `leaf_spaces`."""
    if type(space) in _LEAVES:
        return [value]
    if isinstance(space, spaces.Dict):
        return [x for key in sorted(space.spaces) for x in leaf_values(space[key], value[key])]
    if isinstance(space, spaces.Tuple):
        return [x for i, child in enumerate(space.spaces) for x in leaf_values(child, value[i])]
    return [value]


def leaf_names(space: spaces.Space, name: str = "observation") -> list[str]:
    """How code would index each leaf, in the order of `leaf_spaces`."""
    if not isinstance(space, (spaces.Dict, spaces.Tuple)):
        return [name]
    keys: Any = sorted(space.spaces) if isinstance(space, spaces.Dict) else range(len(space))
    return [x for key in keys for x in leaf_names(space[key], f"{name}[{key!r}]")]


def nest_values(space: spaces.Space, leaves: Iterable[Any]) -> Any:
    """The inverse of `leaf_values`."""
    remaining: Iterator[Any] = iter(leaves)
    if type(space) in _LEAVES:
        return next(remaining)
    if isinstance(space, spaces.Dict):
        return {key: nest_values(space[key], remaining) for key in sorted(space.spaces)}
    if isinstance(space, spaces.Tuple):
        return tuple(nest_values(child, remaining) for child in space.spaces)
    return next(remaining)


def leading_shape(space: spaces.Space, value: Any) -> tuple[int, ...]:
    """The batch and time axes that `value` has in front of the shape of `space`."""
    if type(space) in _LEAVES:
        shape, rank = tuple(value.shape), len(space.shape or ())
        if len(shape) > rank and shape[len(shape) - rank :] == space.shape:
            return shape[: len(shape) - rank]
    found = {}
    for leaf, tensor in zip(leaf_spaces(space), leaf_values(space, value), strict=True):
        shape, own = tuple(tensor.shape), leaf.shape
        cut = len(shape) - len(own)
        if cut < 1 or shape[cut:] != own:
            raise ValueError(
                f"Got a batch of shape {shape} for the space {leaf}. Expected "
                f"batch axes followed by {leaf.shape}: pass raw observations, not flattened ones."
            )
        # In a trace the sizes are tensors, which must be returned as they are.
        found[tuple(map(int, shape[:cut]))] = shape[:cut]
    if len(found) != 1:
        raise ValueError(f"The parts of the batch disagree on their batch axes: {sorted(found)}.")
    return found.popitem()[1]


def one_hot(space: spaces.Discrete | spaces.MultiDiscrete, value: torch.Tensor) -> torch.Tensor:
    """Float one-hot vectors, concatenated on the last axis.

    An index outside the space, as in zero padding where `start` is 1, gives all zeros.
    """
    sizes = np.ravel(space.n if isinstance(space, spaces.Discrete) else space.nvec)
    batch_shape = value.shape[: value.ndim - len(space.shape or ())]
    indices = value.reshape(*batch_shape, len(sizes))
    parts = [
        indices[..., i, None] == torch.arange(start, start + size, device=value.device)
        for i, (start, size) in enumerate(zip(np.ravel(space.start), sizes, strict=True))
    ]
    return torch.cat(parts, dim=-1).float()
