"""Faults of RLlib's new stack that change learning. docs/mends.md gives the effect of each."""
