"""What is left for a person in configs and scripts, read from the rewritten code."""
