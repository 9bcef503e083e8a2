"""The random numbers that gym gave an env for a seed, until its release 0.21."""

from __future__ import annotations

import hashlib
import secrets
from typing import Any

import numpy as np


class _RandomState(np.random.RandomState):
    """Gym's next releases had the methods of NumPy's `Generator` too."""

    def integers(self, *args: Any, **kwargs: Any) -> Any:
        return self.randint(*args, **kwargs)

    def __reduce__(self) -> Any:
        return type(self), (), self.get_state()


def hash_seed(seed: int) -> int:
    return int.from_bytes(hashlib.sha512(str(seed).encode()).digest()[:8], "little")


def np_random(seed: int | None = None) -> tuple[np.random.RandomState, int]:
    seed = secrets.randbits(64) if seed is None else int(seed)
    high, low = divmod(hash_seed(seed), 2**32)
    return _RandomState([low, high] if high else [low]), seed
