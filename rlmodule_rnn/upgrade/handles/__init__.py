"""The objects that old code holds: episodes, policies and workers."""
