"""Adds this package to dependency files, and loosens the pins that exclude it."""
