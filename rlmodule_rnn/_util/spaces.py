"""The one walk over Dict and Tuple spaces, and what is built on it.

Dict keys are sorted, as RLlib lays out actions. With `sort=False` they keep the space's own order,
in which the old stack flattened observations.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from rlmodule_rnn._util.nests import Nest

NESTED = (spaces.Dict, spaces.Tuple)
CATEGORICAL = (spaces.Discrete, spaces.MultiDiscrete)
#: The keys and indices that lead to a part of a space.
KeyPath = tuple[Any, ...]

# Asked about first: Dict and Tuple are abstract collections, for which `isinstance` is slow.
_LEAVES = frozenset([spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary])


def children(space: spaces.Space, sort: bool = True) -> list[tuple[Any, spaces.Space]]:
    """The key or index of each part of a Dict or Tuple, with that part. A leaf has none."""
    if isinstance(space, spaces.Dict):
        return sorted(space.spaces.items()) if sort else list(space.spaces.items())
    return list(enumerate(space.spaces)) if isinstance(space, spaces.Tuple) else []


def map_space(
    function: Callable[[Any, KeyPath], object],
    space: spaces.Space,
    sort: bool = True,
    path: KeyPath = (),
) -> Any:
    """`function(leaf, path)` for each leaf, in dicts and tuples that mirror `space`."""
    if type(space) in _LEAVES or not isinstance(space, NESTED):
        return function(space, path)
    parts = {k: map_space(function, part, sort, (*path, k)) for k, part in children(space, sort)}
    return parts if isinstance(space, spaces.Dict) else tuple(parts.values())


def leaves_by_path(space: spaces.Space, sort: bool = True) -> dict[KeyPath, Any]:
    found: dict[KeyPath, Any] = {}
    map_space(lambda leaf, path: found.setdefault(path, leaf), space, sort)
    return found


def value_at(nest: Nest, path: KeyPath) -> Any:
    value: Any = nest
    for key in path:
        value = value[key]
    return value


def place_name(name: str, path: KeyPath) -> str:
    """How code would index that part."""
    return name + "".join(f"[{key!r}]" for key in path)


def leaf_spaces(space: spaces.Space) -> list[Any]:
    return [space] if type(space) in _LEAVES else list(leaves_by_path(space).values())


def leaf_names(space: spaces.Space) -> list[str]:
    return [place_name("observation", path) for path in leaves_by_path(space)]


def leaf_values(space: spaces.Space, value: Nest) -> list[Any]:
    """The parts of `value`, in the order of `leaf_spaces`."""
    if type(space) in _LEAVES or not isinstance(space, NESTED):
        return [value]
    nest: Any = value
    leaves = []
    for key, part in children(space):
        leaves += [nest[key]] if type(part) in _LEAVES else leaf_values(part, nest[key])
    return leaves


def nest_values(space: spaces.Space, leaves: Iterable[object]) -> Any:
    """The inverse of `leaf_values`."""
    remaining = iter(leaves)
    return (
        next(remaining) if type(space) in _LEAVES else map_space(lambda *_: next(remaining), space)
    )


def zeros_of(space: spaces.Space) -> Any:
    return map_space(lambda leaf, _: np.zeros(leaf.shape, leaf.dtype), space)


def category_counts(space: spaces.Discrete | spaces.MultiDiscrete) -> Any:
    """In the shape of the space."""
    return space.n if isinstance(space, spaces.Discrete) else space.nvec


def leading_shape(space: spaces.Space, value: Nest) -> tuple[int, ...]:
    """The batch and time axes that `value` has in front of the shape of `space`."""
    if type(space) in _LEAVES and isinstance(value, (torch.Tensor, np.ndarray)):
        shape, rank = tuple(value.shape), len(space.shape or ())
        if len(shape) > rank and shape[len(shape) - rank :] == space.shape:
            return shape[: len(shape) - rank]
    found: list[tuple[int, ...]] = []
    for leaf, tensor in zip(leaf_spaces(space), leaf_values(space, value), strict=True):
        shape, own = tuple(tensor.shape), leaf.shape
        cut = len(shape) - len(own)
        if cut < 1 or shape[cut:] != own:
            raise ValueError(
                f"Got a batch of shape {shape} for the space {leaf}. Expected "
                f"batch axes followed by {leaf.shape}: pass raw observations, not flattened ones."
            )
        # In an export the sizes are symbols, which have no hash and which `int` would fix.
        if shape[:cut] not in found:
            found.append(shape[:cut])
    if len(found) != 1:
        raise ValueError(f"The parts of the batch disagree on their batch axes: {sorted(found)}.")
    return found[0]


def one_hot(space: spaces.Discrete | spaces.MultiDiscrete, value: torch.Tensor) -> torch.Tensor:
    """Float one-hot vectors, concatenated on the last axis.

    An index outside the space, as in zero padding where `start` is 1, gives all zeros.
    """
    sizes = np.ravel(category_counts(space))
    batch_shape = value.shape[: value.ndim - len(space.shape or ())]
    indices = value.reshape(*batch_shape, len(sizes))
    parts = [
        indices[..., i, None] == torch.arange(start, start + size, device=value.device)
        for i, (start, size) in enumerate(zip(np.ravel(space.start), sizes, strict=True))
    ]
    return torch.cat(parts, dim=-1).float()
