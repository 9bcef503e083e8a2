"""Runs a ported model on the batches of the new stack. Generated code imports none of it."""
