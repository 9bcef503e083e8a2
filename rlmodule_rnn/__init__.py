"""Recurrent, action-masked RLModules for RLlib's new API stack."""

from rlmodule_rnn.agent import Agent
from rlmodule_rnn.configure import configure
from rlmodule_rnn.resuming import resume
from rlmodule_rnn.specs import recurrent_spec
from rlmodule_rnn.wrappers import ActionMaskWrapper

__all__ = ["ActionMaskWrapper", "Agent", "configure", "recurrent_spec", "resume"]
