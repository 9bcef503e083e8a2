"""`configure`, and what it does for each algorithm."""
