"""Runs a legacy class and its port, each in a process of its own, and compares them.

`record` and `batches` also run under the user's old Python, as `sandbox.child` does.
"""
