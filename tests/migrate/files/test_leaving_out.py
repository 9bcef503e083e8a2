"""`--exclude`, `--tracked` and the pre-commit hook. `make test-installs` runs the real pre-commit."""

import subprocess

import pytest
import yaml

from tests.support.cli import MODEL, ROOT, migrate, needs_git, run, snapshot, write


@pytest.mark.parametrize(
    "pattern",
    ["vendor/old", r"vendor\old", ".\\vendor\\old\\", r"vendor\*\*.py", r"**\old", r"\[x\].py"],
)
def test_a_pattern_may_be_spelled_as_on_windows(project, pattern):
    write(project, {"vendor/old/[x].py": MODEL, "vendor/net.py": MODEL})
    result = migrate(".", "--check", "--exclude", pattern)
    assert (result.json["changed_files"], result.err) == (["vendor/net.py"], "")


@pytest.mark.parametrize("command", [["."], ["verify", "."], ["doctor", "."]])
def test_a_pattern_that_matches_nothing_is_named(project, command):
    write(project, {"vendor/old/net.py": MODEL, "build/net.py": MODEL, ".gitignore": "build"})
    patterns = ["vendor/old", "build", "vendor/odl", "!nowhere"]
    result = run(*command, *(f"--exclude={pattern}" for pattern in patterns))
    assert [line.split()[2] for line in result.err.splitlines() if "warning" in line] == patterns[
        2:
    ]


@needs_git
def test_the_hook_fails_only_on_what_git_tracks(project):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    program, *arguments = [*hook["entry"].split(), *hook["args"]]
    assert (program, hook["pass_filenames"]) == ("rlmodule-migrate", False)
    subprocess.run(["git", "init", "-q"], check=True)
    write(project, {"pkg/__init__.py": "", "pkg/né.py": MODEL, "scratch/deep/net.py": MODEL})
    subprocess.run(["git", "add", "pkg/__init__.py"], check=True)
    assert run(*arguments).status == run("scratch/deep", "--check", "--tracked").status == 0

    subprocess.run(["git", "add", "pkg"], check=True)
    before = snapshot(project / "pkg")
    assert migrate(*arguments).json["changed_files"] == ["pkg/né.py"]
    assert (run(*arguments).status, snapshot(project / "pkg")) == (1, before)
    assert run(".", "--tracked").status == run(*arguments).status == 0
    assert (project / "scratch/deep/net.py").read_text() == MODEL


@needs_git
def test_tracked_outside_a_repository_is_refused(project):
    write(project, {"net.py": MODEL})
    result = run(".", "--tracked")
    assert (result.status, "git repository" in result.err) == (2, True)
    assert (project / "net.py").read_text() == MODEL
