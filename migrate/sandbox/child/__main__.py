"""Runs a job under another Python, which is given this file and the job's folder."""

import importlib.util
import sys
from pathlib import Path

# Load our package alone: the rest of its site-packages is for another Python.
del sys.path[0]
_spec = importlib.util.spec_from_file_location("migrate", Path(__file__).parents[2] / "__init__.py")
assert _spec is not None
sys.modules["migrate"] = importlib.util.module_from_spec(_spec)
importlib.import_module("migrate.sandbox.child.job").main(sys.argv[1])
