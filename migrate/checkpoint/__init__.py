"""Reads checkpoints of the old stack without running them, and converts them."""
