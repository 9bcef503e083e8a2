"""The old stack's observation preprocessing, on batches of tensors."""

from __future__ import annotations

import math
import warnings
from collections import OrderedDict
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from rlmodule_rnn._util.nests import Nest, single_precision
from rlmodule_rnn._util.spaces import (
    CATEGORICAL,
    NESTED,
    children,
    leaves_by_path,
    map_space,
    one_hot,
    value_at,
)

# The old stack took any space of these shapes for an Atari game's memory or screen.
_RAM_SHAPE = (128,)
_SCREEN_SHAPE = (210, 160, 3)


def _is_ram(space: spaces.Space) -> bool:
    # With `original_space`, the observation filter has done the preprocessing.
    return space.shape == _RAM_SHAPE and not hasattr(space, "original_space")


def processed_shape(space: spaces.Space) -> tuple[int, ...]:
    """The shape of one observation after preprocessing."""
    if isinstance(space, NESTED):
        return (sum(math.prod(processed_shape(child)) for _, child in children(space, sort=False)),)
    if isinstance(space, CATEGORICAL):
        return (int(spaces.flatdim(space)),)
    if space.shape is None or not isinstance(space, spaces.Space):
        raise ValueError(
            f"A ported model cannot read the observation space {space}. Use gymnasium's Box, "
            "Discrete, MultiDiscrete, MultiBinary, Dict or Tuple. Replace `Repeated` by a Box "
            "padded to the largest length and a second entry that holds the length."
        )
    if space.shape == _SCREEN_SHAPE:
        raise ValueError(
            f"The old stack cropped, resized and rescaled observations of shape {_SCREEN_SHAPE}, "
            "and a port does not. Do that in an env wrapper, so that the space has the shape the "
            "model was written for."
        )
    return space.shape


def processed_space(space: spaces.Space) -> spaces.Space:
    """The `obs_space` that a legacy constructor received."""
    shape = processed_shape(space)
    if not isinstance(space, NESTED + CATEGORICAL) and not _is_ram(space):
        return space
    flat = spaces.Box(-1.0, 1.0, shape, np.float32)
    flat.original_space = space  # type: ignore[attr-defined]
    return flat


def preprocess(obs: Any, space: spaces.Space) -> Tensor:
    """Raw observations with any leading axes, as the old stack's flat tensor."""
    if isinstance(space, NESTED):
        parts = []
        for path, leaf in leaves_by_path(space, sort=False).items():
            part, shape = preprocess(value_at(obs, path), leaf).float(), processed_shape(leaf)
            parts.append(part.reshape(*part.shape[: part.ndim - len(shape)], math.prod(shape)))
        return torch.cat(parts, dim=-1)
    if isinstance(space, CATEGORICAL):
        return one_hot(space, obs)
    if _is_ram(space):
        return (obs.float() - 128) / 128
    return single_precision(obs)


def restore_original_dimensions(obs: Any, obs_space: spaces.Space, tensorlib: object = None) -> Any:
    """Split flat observations into the Dict or Tuple they came from. One-hots stay one-hot."""
    space = getattr(obs_space, "original_space", obs_space)
    if not isinstance(space, NESTED) or isinstance(obs, (dict, list, tuple)):
        return obs
    (width,) = processed_shape(space)
    if obs.ndim < 2 or obs.shape[-1] != width:
        raise ValueError(f"Expected flat observations [..., {width}], got {tuple(obs.shape)}.")
    parts, start = OrderedDict(), 0
    for key, child in children(space, sort=False):
        shape = processed_shape(child)
        piece = obs[..., start : start + math.prod(shape)].reshape(*obs.shape[:-1], *shape)
        parts[key] = restore_original_dimensions(piece, child)
        start += math.prod(shape)
    return parts if isinstance(space, spaces.Dict) else list(parts.values())


def warn_about_key_order(space: spaces.Space) -> None:
    """Warn where the old layout depended on the type of dict that the env returned."""
    if isinstance(space, spaces.Dict) and list(space.spaces) != sorted(space.spaces):
        shapes = {key: processed_shape(child) for key, child in space.spaces.items()}
        # With unequal sizes the old stack failed on a plain dict, so there is no doubt.
        if list(shapes.values()) == [shapes[key] for key in sorted(shapes)]:
            warnings.warn(
                f"The observation keys {list(shapes)} are not sorted. If the env returns a plain "
                "dict, the old stack put their values in sorted order, under the wrong keys. The "
                "port gives each key its own value, so weights trained that way will misread them.",
                stacklevel=2,
            )
    for _, child in children(space, sort=False):
        warn_about_key_order(child)


class Preprocessor:
    """Preprocesses single observations, for models that ask `get_preprocessor` for sizes."""

    def __init__(self, obs_space: spaces.Space, options: object = None) -> None:
        self._obs_space = obs_space
        self.shape = processed_shape(obs_space)
        self.size = math.prod(self.shape)
        self.observation_space = processed_space(obs_space)
        if isinstance(obs_space, NESTED):
            self.preprocessors = [
                Preprocessor(child) for _, child in children(obs_space, sort=False)
            ]

    def transform(self, observation: Nest) -> np.ndarray:
        space = self._obs_space
        tensors = map_space(
            lambda _, at: torch.as_tensor(np.array(value_at(observation, at))), space
        )
        return preprocess(tensors, space).numpy()


def get_preprocessor(space: spaces.Space) -> type[Preprocessor]:
    """The preprocessor class for `space`; one class serves every space."""
    return Preprocessor
