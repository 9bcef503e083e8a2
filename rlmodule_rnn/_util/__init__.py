"""Nests, spaces and other small tools that know nothing of RLlib."""
