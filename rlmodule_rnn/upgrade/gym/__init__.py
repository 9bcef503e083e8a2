"""gym with its old interface, on gymnasium. `migrate` imports it as `gym` where code needs that.

`reset()` returns the observation, `step` four values, and `seed` seeds. The spaces, and whatever
else did not change, are gymnasium's own.
"""

from typing import Any

import gymnasium

from rlmodule_rnn.upgrade.gym import core, utils, wrappers
from rlmodule_rnn.upgrade.gym.core import (
    ActionWrapper,
    Env,
    ObservationWrapper,
    RewardWrapper,
    Wrapper,
)
from rlmodule_rnn.upgrade.gym.registration import make

__all__ = [
    "ActionWrapper",
    "Env",
    "ObservationWrapper",
    "RewardWrapper",
    "Wrapper",
    "core",
    "make",
    "utils",
    "wrappers",
]


def __getattr__(name: str) -> Any:
    return getattr(gymnasium, name)
