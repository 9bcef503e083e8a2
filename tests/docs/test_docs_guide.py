"""Follows the upgrade guide word for word."""

import ast
import os
import re
import sys
from unittest import mock

import demo
import pytest

from rlmodule_rnn import Agent
from tests.support.cli import edit, run
from tests.support.docs import PAGES, assert_output_is, blocks, commands, copy_example, run_migrate
from tests.support.scripts import run_script

GUIDE = "docs/upgrade-guide.md"


def numbers(text):
    return [float(x) for x in re.findall(r"return (\d\.\d+)", text)]


def apply_diff(project, text):
    header, _, hunks = text.partition("\n")
    for hunk in hunks.split("@@\n"):
        old, new = ("".join(re.findall(rf"^{sign}(.*\n)", hunk, re.M)) for sign in ("-", r"\+"))
        edit(project / header.removeprefix("--- "), old, new)


@pytest.mark.usefixtures("local_ray")
def test_guide(project, capsys):
    copy_example(project)
    with pytest.raises(ValueError, match="`rollouts` has been deprecated"):
        run_script("train.py")

    statuses, printed = [], {}
    for block in blocks(GUIDE):
        header, _, code = block.text.partition("\n")
        if block.language == "diff":
            apply_diff(project, block.text)
        elif header.startswith("# New "):
            (project / header.removeprefix("# New ")).write_text(code)
        elif block.language == "python":
            written = (project / header.removeprefix("# ")).read_text()
            assert ast.unparse(ast.parse(code)) in ast.unparse(ast.parse(written))
        else:
            for words, shown in commands(block):
                if words[0] == "migrate":
                    statuses.append(run_migrate(words, shown).status)
                    continue
                capsys.readouterr()
                names = run_script(words[1])
                printed[words[1]] = capsys.readouterr().out
                assert_output_is(shown, printed[words[1]])
                if "algo" in names:
                    names["algo"].stop()

    assert statuses == [0, 0, 0, 0]
    assert printed["play.py"] == printed["serve.py"]
    assert PAGES[GUIDE].count(printed["play.py"].strip()) == 3  # On the old Ray too.
    first, *_, last = numbers(printed["train.py"])
    assert 0.6 < first < last  # From scratch, the first would be 0.33.
    assert Agent.from_checkpoint("trained").act(0) in range(3)


@pytest.mark.usefixtures("local_ray")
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
