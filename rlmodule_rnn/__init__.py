"""Recurrent, action-masked RLModules for RLlib's new API stack."""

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
