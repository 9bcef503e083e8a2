"""Saves and restores as the old stack did, and opens its checkpoints too."""
