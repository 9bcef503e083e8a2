"""Runs a trained policy without an env runner."""

from rlmodule_rnn.agent.acting import Agent

__all__ = ["Agent"]
