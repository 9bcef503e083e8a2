"""Follows configs through a project, from where they are made to where RLlib gets them."""
