"""Ray will remove its old stack. All that does not run legacy code must outlive it."""

import json
import math
import os
import re
import subprocess
import sys

from tests.support.cli import FIXTURES, ROOT, run
from tests.support.docs import copy_example


def test_a_migrated_project_works_and_verify_asks_for_an_old_python(project):
    copy_example(project)
    assert run(".").status == 0
    # Through `sitecustomize`, it is gone in every child process too.
    paths = os.pathsep.join(map(str, [FIXTURES / "no_old_stack", ROOT, ROOT / "examples"]))
    done = subprocess.run(
        [sys.executable, "-m", "tests.support.without_old_stack_run"],
        env=os.environ | {"PYTHONPATH": paths},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
    found = json.loads(done.stdout.splitlines()[-1])

    assert found["is_gone"]
    assert found["checkpoint"]["exit_status"] == 0, found["checkpoint"]
    assert [one["status"] for one in found["doctor"]["examined"]] == ["healthy"], found["doctor"]
    (verdict,) = found["verify"]["verified"]
    assert verdict["status"] == "not checked"
    assert "--legacy-python" in verdict["reasons"][0]
    assert len(found["losses"]) == 3
    assert all(map(math.isfinite, found["losses"]))
    assert "mean return 0.998" in done.stdout
    assert len(re.findall(r"\d+ steps: return", done.stdout)) == 3
