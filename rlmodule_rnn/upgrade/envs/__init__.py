"""Lets the new env runners step any env that the old stack took."""
