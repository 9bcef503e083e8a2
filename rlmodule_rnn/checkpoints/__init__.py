"""Reads the checkpoints of the old stack. Importing it loads neither torch nor Ray."""
