"""Ports legacy model classes: to the general form, and then toward the direct one."""
