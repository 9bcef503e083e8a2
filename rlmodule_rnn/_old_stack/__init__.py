"""What became of the old stack's settings and results. It imports neither torch nor Ray."""
