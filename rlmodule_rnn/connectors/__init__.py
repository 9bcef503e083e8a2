"""Connectors that `configure` adds to a config."""
