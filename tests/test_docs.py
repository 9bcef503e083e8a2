"""The docs cover every code and option, their links lead somewhere, and their code runs."""

import dataclasses
import re
import shutil
import subprocess
import sys

import pytest
from support import ROOT, run

from migrate.verify.settings import _KEYS
from rlmodule_rnn import ported
from rlmodule_rnn.options import Options

PAGES = {path.name: path for path in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]}


def text(name):
    return PAGES[name].read_text()


def code_in(name):
    return re.findall(r"```python\n(.*?)```", text(name), re.DOTALL)


def test_options_settings_and_flags_are_documented():
    assert [
        f.name for f in dataclasses.fields(Options) if f"`{f.name}`" not in text("modules.md")
    ] == []
    assert [key for key in _KEYS if f"`{key.replace('_', '-')}`" not in text("verifying.md")] == []
    assert [name for name in ported.__all__ if f"`{name}`" not in text("ported-models.md")] == []
    flags = set(re.findall(r"--[a-z-]+", run("--help").out + run("verify", "--help").out)) - {
        "--help"
    }
    assert [
        flag for flag in flags if f"`{flag}" not in text("migrating.md") + text("verifying.md")
    ] == []


@pytest.mark.parametrize("name", PAGES)
def test_links(name):
    for target in re.findall(r"\]\((?!https://)([^)#]+)", text(name)):
        assert (PAGES[name].parent / target).exists(), target
    assert name == "README.md" or f"docs/{name}" in text("README.md")


def test_code_runs_on_the_demo_project(project):
    shutil.copytree(ROOT / "examples/legacy_project", project, dirs_exist_ok=True)
    shutil.copy(ROOT / "examples/loopback.py", project)
    scout = project / "models/scout.py"
    example, before, after = code_in("README.md")
    assert scout.read_text().endswith("\n" + before)
    run("./models", "--ignore", "M005")
    (shown,) = code_in("ported-models.md")
    assert shown[shown.index("    def setup") :] in scout.read_text()
    run("undo", "./models")
    run("./models")
    assert scout.read_text().endswith("\n" + after)
    start = "import loopback, ray\nray.init(num_cpus=4, include_dashboard=False)\n"
    blocks = [example, "algo.stop()", *code_in("migrating.md"), *code_in("doctor.md")]
    # One short iteration is enough to show that the lines work.
    script = "\n".join(blocks).replace(
        "PPOConfig()", "PPOConfig().training(train_batch_size=256, num_epochs=1)"
    )
    subprocess.run([sys.executable, "-c", start + script], check=True)
