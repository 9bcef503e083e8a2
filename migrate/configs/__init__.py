"""Configs, training scripts and config files: follows them, rewrites them, checks the rest."""
