"""Lowers classes to the general form, and gives old imported names their new ones."""
