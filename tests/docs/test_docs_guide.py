"""Follows the guides word for word."""

import os
import re
import sys
from unittest import mock

import demo
import pytest

from rlmodule_rnn import Agent
from tests.support.cli import edit, run, write
from tests.support.docs import PAGES, assert_output_is, blocks, commands, copy_example, run_migrate
from tests.support.scripts import run_script

pytestmark = pytest.mark.usefixtures("local_ray")


def numbers(text):
    return [float(x) for x in re.findall(r"return (\d+\.\d+)", text)]


def apply_diff(project, text):
    header, _, hunks = text.partition("\n")
    for hunk in hunks.split("@@\n"):
        old, new = ("".join(re.findall(rf"^{sign}(.*\n)", hunk, re.M)) for sign in ("-", r"\+"))
        edit(project / header.removeprefix("--- "), old, new)


def follow(page, project, capsys):
    """What each script printed. All commands must succeed, and print what the page shows."""
    printed = {}
    for block in blocks(page):
        header, _, code = block.text.partition("\n")
        if block.language == "diff":
            apply_diff(project, block.text)
        elif header.startswith("# Save as "):
            write(project, {header.removeprefix("# Save as "): block.text})
        elif block.language == "python":
            assert code in (project / header.removeprefix("# ")).read_text()
        for words, shown in commands(block) if block.language == "console" else ():
            if words[0] == "migrate":
                assert run_migrate(words, shown).status == 0
                continue
            capsys.readouterr()
            names = run_script(words[1])
            printed[words[1]] = capsys.readouterr().out
            assert_output_is(shown, printed[words[1]])
            if "algo" in names:
                names["algo"].stop()
    return printed


def test_moving_a_project(project, capsys):
    assert len(numbers(follow("docs/upgrade-guide.md", project, capsys)["train.py"])) == 3
    assert run(".", "--check").status == run("undo", ".").status == 0
    with pytest.raises(ValueError, match="`rollouts` has been deprecated"):
        run_script("train.py")


def test_old_weights(project, capsys):
    copy_example(project)
    printed = follow("docs/old-weights.md", project, capsys)
    assert printed["play.py"] == printed["serve.py"]
    # On the old Ray too.
    assert PAGES["docs/old-weights.md"].count(printed["play.py"].strip()) == 3
    first, *_, last = numbers(printed["train.py"])
    assert 0.6 < first < last  # From scratch, the first would be 0.33.
    assert Agent.from_checkpoint("trained").act(0) in range(3)
    assert run(".", "--check").status == 0


def test_training(project, capsys):
    first, *_, last = numbers(follow("docs/train.md", project, capsys)["train.py"])
    assert first < 0.65 < 0.9 < last


@pytest.mark.slow
def test_serving(project, capsys):
    printed = follow("docs/serve.md", project, capsys)
    assert printed["play.py"] == printed["play_onnx.py"]
    assert numbers(printed["play.py"])[0] > 100  # A random policy lasts about 22 steps.


@pytest.mark.slow
def test_demo(project, capsys):
    """With its commands in this process, and the tests' Ray."""

    def migrate(folder, arguments):
        os.chdir(folder)
        return run(*arguments.split()).status

    with (
        mock.patch.object(demo, "migrate", migrate),
        mock.patch.object(demo, "logging"),
        mock.patch.object(sys, "path", list(sys.path)),
        mock.patch.multiple("ray", init=mock.DEFAULT, shutdown=mock.DEFAULT),
    ):
        try:
            assert demo.main() == 0
        finally:
            os.chdir(project)
            for name in ("envs", "models", "models.scout", "train"):
                sys.modules.pop(name, None)
    assert "score 0.998" in capsys.readouterr().out
