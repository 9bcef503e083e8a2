"""`verify --script`: checks the run that a script starts.

Three jobs each run the script in a fresh copy of the project. `trial` builds and tries the new
run, `old_run` records the old one, and `new_run` holds the new one to that recording. The modules
that begin with `old_`, and `describing`, also run under the user's old Python.
"""
