"""The index of a project's code: its names, scopes and classes, across files."""
