"""Applies a plan to a file with libcst. Each pass is one file."""
