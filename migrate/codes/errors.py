"""The error that ends a command with exit status 2."""


class MigrateError(Exception):
    """The command could not do its job. The message names the cause and the fix."""
