"""Recurrent, action-masked RLModules for RLlib's new API stack."""

from rlmodule_rnn.configure import configure
from rlmodule_rnn.specs import recurrent_spec
from rlmodule_rnn.wrappers import ActionMaskWrapper

__all__ = ["ActionMaskWrapper", "configure", "recurrent_spec"]
