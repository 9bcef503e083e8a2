"""Finds why a model would learn badly, by running it. Only `run` stays out of the child."""
