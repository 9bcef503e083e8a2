"""Encoders, heads, masks and action distributions."""
