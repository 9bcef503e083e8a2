"""Recurrent, action-masked RLModules for RLlib's new API stack."""

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rlmodule_rnn.agent import Agent
    from rlmodule_rnn.configure import configure
    from rlmodule_rnn.resuming import resume
    from rlmodule_rnn.specs import recurrent_q_spec, recurrent_sac_spec, recurrent_spec
    from rlmodule_rnn.wrappers import ActionMaskWrapper

__all__ = [
    "ActionMaskWrapper",
    "Agent",
    "configure",
    "recurrent_q_spec",
    "recurrent_sac_spec",
    "recurrent_spec",
    "resume",
]

_HOMES = dict.fromkeys(__all__, "specs") | {
    "ActionMaskWrapper": "wrappers",
    "Agent": "agent",
    "configure": "configure",
    "resume": "resuming",
}


class _Lazy(ModuleType):
    """Loads a name at its first use, so that reading a checkpoint loads neither torch nor Ray."""

    def __getattr__(self, name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __setattr__(self, name: str, value: Any) -> None:
        # Importing the submodule `configure` would put it in the place of the function.
        if not (name in _HOMES and isinstance(value, ModuleType)):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *__all__]


sys.modules[__name__].__class__ = _Lazy
