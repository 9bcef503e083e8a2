"""Recurrent, action-masked RLModules for RLlib's new API stack."""

from rlmodule_rnn.configure import configure

__all__ = ["configure"]
