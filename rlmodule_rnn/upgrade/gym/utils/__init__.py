"""gymnasium's utilities, with gym's old way to seed."""

from typing import Any

import gymnasium

from rlmodule_rnn.upgrade.gym.utils import seeding

__all__ = ["seeding"]


def __getattr__(name: str) -> Any:
    return getattr(gymnasium.utils, name)
