"""Recurrent, action-masked RLModules for RLlib's new API stack."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rlmodule_rnn.agent.acting import Agent
    from rlmodule_rnn.agent.resuming import resume
    from rlmodule_rnn.agent.snapshots import add_snapshot
    from rlmodule_rnn.configuring.completing import configure
    from rlmodule_rnn.specs import random_spec, recurrent_q_spec, recurrent_sac_spec, recurrent_spec
    from rlmodule_rnn.wrappers import ActionMaskWrapper, GlobalStateWrapper

__all__ = [
    "ActionMaskWrapper",
    "Agent",
    "GlobalStateWrapper",
    "add_snapshot",
    "configure",
    "random_spec",
    "recurrent_q_spec",
    "recurrent_sac_spec",
    "recurrent_spec",
    "resume",
]

_HOMES = dict.fromkeys(__all__, "specs") | {
    "ActionMaskWrapper": "wrappers",
    "Agent": "agent.acting",
    "GlobalStateWrapper": "wrappers",
    "add_snapshot": "agent.snapshots",
    "configure": "configuring.completing",
    "resume": "agent.resuming",
}


if not TYPE_CHECKING:  # Or a type checker would accept any name.

    def __getattr__(name: str) -> object:
        """Loads a name at its first use, so that `migrate` starts without torch and Ray."""
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
