"""gymnasium's classic control and toy text envs, with gym's old interface."""

from __future__ import annotations

from typing import Any

from gymnasium.envs import classic_control, toy_text

from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.upgrade.gym.core import OldInterface


def __getattr__(name: str) -> Any:
    home = toy_text if hasattr(toy_text, name) else classic_control
    if not (name.endswith("Env") and hasattr(home, name)):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return mixed(OldInterface, getattr(home, name))
