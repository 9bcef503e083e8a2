"""Runs a trained policy without an env runner."""
