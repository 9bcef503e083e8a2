"""Leaner forms of parts of RLlib, which give the same episodes, batches and updates."""
