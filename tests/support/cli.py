"""Runs the command line in this process, and writes small legacy projects."""

import contextlib
import io
import json
import os
import shutil
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from migrate.cli import main

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests" / "fixtures"

needs_git = pytest.mark.skipif(not shutil.which("git"), reason="there is no git")
only_on_posix = pytest.mark.skipif(os.name == "nt", reason="Windows refuses such names or links")

IMPORTS = """\
import torch
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from torch import nn
"""

CLASS = """

class Net(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.head = nn.Linear(obs_space.shape[0], num_outputs + 1)

    def forward(self, input_dict, state, seq_lens):
        self._out = self.head(torch.tanh(input_dict["obs"]))
        return self._out[:, 1:], state

    def value_function(self):
        return self._out[:, 0]
"""

MODEL = IMPORTS + CLASS


def slow(*values):
    """Parameters for which only `make test-all` runs a test."""
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


@dataclass
class Run:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def codes(self):
        return sorted({finding["code"] for finding in self.json["findings"]})

    @property
    def classes(self):
        return {entry["name"]: entry["code"] or entry["status"] for entry in self.json["classes"]}

    @property
    def verdicts(self):
        return {entry["name"]: entry for entry in self.json["verified"]}


def run(*arguments):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    status = None
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
    out.flush()
    return Run(status, out.buffer.getvalue().decode(errors="replace"), err.getvalue())


def migrate(*arguments):
    return run(*arguments, "--format", "json")


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(
            content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        )


def edit(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new, 1), "utf-8", newline="\n")


def snapshot(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}
