"""Edits code, plans imports and breaks lines."""
