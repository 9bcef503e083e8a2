"""The RLModules and the base they share."""
