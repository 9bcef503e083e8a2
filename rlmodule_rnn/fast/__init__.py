"""Leaner stand-ins for parts of RLlib, which give the same episodes, batches and updates."""
