"""Runs migrated scripts in this process, with a real Algorithm or only as far as its config."""

import contextlib
import json
import runpy
import sys
import textwrap
from pathlib import Path
from unittest import mock

from ray import tune
from ray.rllib.algorithms.algorithm import Algorithm

from rlmodule_rnn.ported import catalog
from tests.support.cli import migrate, snapshot, write

HEADER = "from ray import tune\nfrom ray.rllib.algorithms.ppo import PPO, PPOConfig\n"


def run_script(name="train.py"):
    """Returns its variables, and leaves none of its modules or registrations behind."""
    folder = str(Path.cwd())
    with (
        mock.patch.object(sys, "path", [folder, *sys.path]),
        mock.patch.object(sys, "dont_write_bytecode", True),
        mock.patch.dict(catalog._registered),
    ):
        try:
            return runpy.run_path(name, run_name="__main__")
        finally:
            for key, module in list(sys.modules.items()):
                if str(vars(module).get("__file__")).startswith(folder):
                    del sys.modules[key]


def configs_of(name="train.py"):
    """The validated config of each algorithm or trial that the script would start."""
    found = []

    def note(cls, config, env=None):
        given = config if isinstance(config, dict) else config.to_dict()
        for _, variant in tune.search.variant_generator.generate_variants(given):
            found.append(cls.get_default_config().update_from_dict(variant))
            found[-1].env = env or found[-1].env
            found[-1].validate()

    def trials(trainable, config=None, param_space=None, **options):
        if isinstance(trainable, str):
            trainable = getattr(sys.modules[f"ray.rllib.algorithms.{trainable.lower()}"], trainable)
        note(trainable, config or param_space)
        return mock.Mock()

    with contextlib.ExitStack() as stack:
        stack.enter_context(
            mock.patch.object(
                Algorithm,
                "__init__",
                lambda self, config, env=None, **_: note(type(self), config, env),
            )
        )
        for entry_point in ("run", "Tuner"):
            stack.enter_context(mock.patch.object(tune, entry_point, trials))
        run_script(name)
    return found


def migrated(folder, files, status=0):
    """Migrates the files, and holds that a second run has nothing to add."""
    if isinstance(files, str):
        files = {"train.py": HEADER + textwrap.dedent(files)}
    write(folder, files)
    result = migrate(folder)
    assert result.status == status, result.err or result.json["findings"]
    after = snapshot(folder)
    again = migrate(folder)
    assert (snapshot(folder), again.json["findings"]) == (after, result.json["findings"])
    return result


def notebook(*cells, **options):
    """A cell is code, or a whole cell as a dict."""
    output = {"name": "stdout", "output_type": "stream", "text": ["episode_reward_mean: 9 é\n"]}
    code = {"cell_type": "code", "execution_count": 1, "metadata": {}, "outputs": [output]}
    content = {
        "cells": [
            cell if isinstance(cell, dict) else code | {"source": cell.splitlines(keepends=True)}
            for cell in cells
        ],
        "metadata": {},
        "nbformat": 4,
        "nbformat_minor": 4,
    }
    return (json.dumps(content, **{"indent": 1, "ensure_ascii": False} | options) + "\n").encode()


def cells_of(path):
    return ["".join(cell["source"]) for cell in json.loads(path.read_bytes())["cells"]]
