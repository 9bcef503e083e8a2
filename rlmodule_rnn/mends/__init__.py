"""Faults of RLlib's new stack that change learning. See docs/reference/mends.md."""
