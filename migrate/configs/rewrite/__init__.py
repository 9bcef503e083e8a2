"""Edits to scripts, planned from a trace and applied to the text."""
