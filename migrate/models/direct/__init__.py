"""The passes that take a port from the general form to the direct one."""
