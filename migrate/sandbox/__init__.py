"""Runs the user's code in child processes, for `verify`, `doctor` and `checkpoint`.

A new kind of job is a function `(job, loader, **arguments)` that returns a dict of plain data.
`process.run_job` calls it in a child, by the name in `Job.task`.
"""
