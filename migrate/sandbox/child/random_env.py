"""An env of random observations, for when the real one is not at hand."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import numpy as np

from migrate.sandbox.child.envs import gym
from migrate.sandbox.child.spaces import kind_of, leaves, map_space

if TYPE_CHECKING:
    from gymnasium import Space


MASK_NAME = re.compile(r"mask|avail_?act|legal|valid", re.IGNORECASE)


class RandomEnv(gym.Env):
    """Random observations and rewards. `tame` keeps to small positive values and full masks."""

    def __init__(self, observation_space: Space, action_space: Space, tame: bool) -> None:
        self.observation_space, self.action_space, self.tame = observation_space, action_space, tame
        self.random = np.random.RandomState(0)

    def reset(self, seed: int) -> tuple[Any, dict[str, Any]]:
        self.random = np.random.RandomState(seed)
        return map_space(self._sample, self.observation_space), {}

    def step(self, action: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        obs = map_space(self._sample, self.observation_space)
        return obs, self.random.normal(), False, False, {}

    def _sample(self, space: Any, path: tuple[object, ...]) -> Any:
        kind, random = kind_of(space), self.random
        if kind == "Discrete":
            return int(getattr(space, "start", 0) + random.randint(space.n))
        if kind == "MultiDiscrete":
            return (getattr(space, "start", 0) + random.randint(space.nvec)).astype(space.dtype)
        low, high = (
            np.broadcast_to(getattr(space, n, d), space.shape).astype(float)
            for n, d in (("low", 0), ("high", 1))
        )
        name = "/".join(map(str, path))
        is_mask = bool(MASK_NAME.search(name)) and (low <= 0).all() and (high >= 1).all()
        # A mask may also be a slice of a vector, or have a name that does not say so.
        if is_mask or (
            not self.tame and (low == 0).all() and (high == 1).all() and random.rand() < 0.3
        ):
            value = random.rand(*space.shape) < (2 if self.tame else 0.7)
            return np.array(self._one_legal_in_each_part(np.array(value)), space.dtype)
        reach = 1 if self.tame else 255 if space.dtype == np.uint8 else 3
        centre = np.clip(0, low, high)
        low = np.maximum(low, centre - (0 if self.tame else reach))
        value = random.uniform(low, np.minimum(high, centre + reach), space.shape)
        return np.array(
            value if np.issubdtype(space.dtype, np.floating) else np.round(value), space.dtype
        )

    def _one_legal_in_each_part(self, mask: np.ndarray) -> np.ndarray:
        sizes = [
            int(size)
            for leaf in leaves(self.action_space).values()
            for size in np.ravel(getattr(leaf, "nvec", getattr(leaf, "n", [])))
        ]
        flat = mask.reshape(-1)
        for part in np.split(flat, np.cumsum(sizes)[:-1]) if sum(sizes) == flat.size else [flat]:
            part[self.random.randint(len(part))] = True
        return flat.reshape(mask.shape)
