"""`configure`, and the checks of a config."""
