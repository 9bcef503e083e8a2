"""Runs a legacy class and its port, each in a process of its own, and compares them.

`legacy` and what it imports also run under the user's old Python. They
keep to the syntax of Python 3.7 and import only the standard library, NumPy, torch and Ray.
"""
