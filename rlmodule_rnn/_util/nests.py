"""Nested arrays, for code that runs at every env step.

There dm-tree's rebuilding and comparing of structures costs more than the arithmetic does.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
import tree

Array: TypeAlias = torch.Tensor | np.ndarray
# An array or a number, or dicts and tuples of them to any depth: a value of a gymnasium space.
Nest: TypeAlias = "Array | np.generic | float | Mapping[Any, Nest] | Sequence[Nest]"

_ARRAYS = (torch.Tensor, np.ndarray, np.generic, int, float)


def map_leaves(function: Callable[[Any], object], nest: Nest) -> Any:
    if type(nest) is dict:
        return {key: map_leaves(function, value) for key, value in nest.items()}
    if isinstance(nest, _ARRAYS) or not tree.is_nested(nest):
        return function(nest)
    return tree.map_structure(function, nest)


def combine(function: Callable[[Sequence[Any]], Any], nests: Sequence[Any]) -> Any:
    """Call `function` with each leaf's values in all the nests."""
    first = nests[0]
    if isinstance(first, _ARRAYS):
        return function(nests)
    if type(first) in (dict, tuple) and len(set(map(len, nests))) == 1:
        if type(first) is dict:
            return {key: combine(function, [nest[key] for nest in nests]) for key in first}
        return tuple(combine(function, parts) for parts in zip(*nests, strict=True))
    return tree.map_structure(lambda *leaves: function(leaves), *nests)


def _stack_leaves(leaves: Sequence[Any]) -> np.ndarray:
    return np.array(leaves, leaves[0].dtype if isinstance(leaves[0], np.ndarray) else None)


def stack(nests: Sequence[Nest]) -> Any:
    """One nest with a new first axis. As in RLlib, an outermost list is an array."""
    return np.array(nests) if type(nests[0]) is list else combine(_stack_leaves, nests)


def unstack(nest: Nest, count: int) -> list[Any]:
    """The `count` nests along the first axis."""
    if isinstance(nest, np.ndarray):
        return list(nest)
    if type(nest) is dict:
        rows: list[dict[Any, Any]] = [{} for _ in range(count)]
        for key, value in nest.items():
            for row, part in zip(rows, unstack(value, count), strict=True):
                row[key] = part
        return rows
    leaves = tree.flatten(nest)
    return [tree.unflatten_as(nest, [leaf[i] for leaf in leaves]) for i in range(count)]


def put_rows(nest: Nest, rows: list[int], row: Nest) -> None:
    """Write `row`, a nest without the first axis, into each of these rows."""
    if type(nest) is np.ndarray:
        nest[rows] = row
    elif type(nest) is dict and isinstance(row, dict) and nest.keys() == row.keys():
        for key, part in nest.items():
            put_rows(part, rows, row[key])
    else:
        for array, value in zip(tree.flatten(nest), tree.flatten(row), strict=True):
            array[rows] = value


def with_precision(nest: Nest, dtype: torch.dtype) -> Any:
    """The tensors of `nest`, with those of floating point in `dtype`."""
    return map_leaves(
        lambda x: x.to(dtype) if x.dtype != dtype and x.is_floating_point() else x, nest
    )


def single_precision(x: torch.Tensor) -> torch.Tensor:
    return x.float() if x.dtype == torch.float64 else x


def where_rows(flags: torch.Tensor, chosen: torch.Tensor, other: torch.Tensor) -> torch.Tensor:
    """`torch.where` with one flag for each row."""
    return torch.where(flags.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, other)
