"""What runs in a child process on any Ray, also under the user's old Python.

It keeps to the syntax of Python 3.7, and imports only the standard library, NumPy, torch and Ray.
"""
