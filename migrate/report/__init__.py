"""Prints results, as text for people or as JSON for programs."""
