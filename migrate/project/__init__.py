"""Finds, reads and writes the files of a project, and resolves names across them."""
