"""Finds, reads, locks and stores the files of a project."""
