"""Any function runs as a job, and the old stack's side runs under an old Python."""

import ast
import sys

import pytest

from migrate.sandbox.child.job import Job
from migrate.sandbox.process import run_job
from tests.support.cli import ROOT, write

FOR_OLD_PYTHON = [
    *sorted((ROOT / "migrate/sandbox/child").glob("*.py")),
    *(
        ROOT / "migrate" / name
        for name in ("verify/record.py", "verify/batches.py", "source/moves.py")
    ),
]


def call(job, loader, divisor):
    return {"quotient": loader.load(job.module, job.qualname)(divisor)}


def test_a_job_gets_its_arguments_and_its_error_names_the_users_line(project, monkeypatch):
    write(project, {"sums.py": "def divide(by):\n    return 6 / by\n"})
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    file = str((project / "sums.py").resolve())

    def result(divisor, python=None):
        job = Job(
            f"{__name__}:call",
            arguments={"divisor": divisor},
            sources={file: file},
            search_paths=[str(project)],
            python=python,
            module="sums",
            qualname="divide",
        )
        return run_job(job)

    assert result(2) == result(2, sys.executable) == {"quotient": 3}
    assert result(0)["error"] == "ZeroDivisionError: division by zero (sums.py:2)"


@pytest.mark.parametrize("path", FOR_OLD_PYTHON, ids=lambda path: path.name)
def test_syntax_of_old_python(path):
    ast.parse(path.read_bytes(), feature_version=(3, 7))
