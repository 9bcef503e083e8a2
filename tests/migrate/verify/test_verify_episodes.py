"""Real episodes, filters, quirks, another Python, and the tests that `verify` leaves behind."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from migrate.sandbox.child import serialization
from migrate.testing import assert_matches_recording, load
from tests.support.cli import FIXTURES, MODEL, edit, migrate, run, write

ENVS = """
from collections import OrderedDict

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, Tuple
from ray.rllib.connectors.env_to_module import MeanStdFilter


class Walk(gymnasium.Env):
    observation_space = Discrete(3)
    action_space = Tuple([Discrete(2), Box(-5, 5, (2,))])

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(1000)))
        return self.observation_space.sample()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        return self.observe(), self.np_random.normal(), self.np_random.random() < 0.05, False, {}


class Ram(Walk):
    observation_space = Box(0, 1, (128,))


class Unsorted(Walk):
    observation_space = Dict([("z", Box(0, 1, (2,))), ("a", Box(0, 1, (2,)))])


class Ordered(Unsorted):
    def observe(self):
        return OrderedDict(super().observe())


class OldInterface:
    observation_space, action_space = Box(0, 9, (1,)), Discrete(2)

    def reset(self):
        self.t = 0
        return np.zeros(1)

    def step(self, action):
        self.t += 1
        return np.full(1, self.t), 1, self.t == 9, {}


def right_filter(env, spaces, device):
    return MeanStdFilter(clip_by_value=1e9)


def clipping_filter(env, spaces, device):
    return MeanStdFilter(clip_by_value=1.0)
"""


@pytest.fixture
def ported(project):
    write(
        project,
        {
            "envs.py": ENVS,
            "net.py": MODEL.replace('"obs"', '"obs_flat"'),
            "views.py": (FIXTURES / "zoo/views.py").read_bytes(),
        },
    )
    migrate(".")
    return project


def verdict(name, env, *flags):
    return migrate("verify", ".", "--class", name, "--env", env, *flags).verdicts[name]


def test_wrong_first_previous_action_is_caught(ported):
    right = verdict("Recaller", "envs:Walk")
    assert (right["status"], right["ran_with"]["real_episodes"]) == ("equivalent", True)
    at_the_start_only = "before[0] = before[0] + (before[1] == 0)\n        x = torch.cat([self.fold"
    edit(ported / "views.py", "x = torch.cat([self.fold", at_the_start_only)
    wrong = verdict("Recaller", "envs:Walk")
    assert wrong["status"] == "different"
    assert "first in episode 1 at step 0" in wrong["reasons"][0]


@pytest.mark.parametrize("env", ["CartPole-v1", "envs:Walk", "envs:Ram", "envs:Ordered"])
@pytest.mark.slow
def test_old_filter_is_reproduced(ported, env):
    write(ported, {"config.yaml": "observation_filter: MeanStdFilter\n"})
    found = verdict("Net", env, "--model-config", "config.yaml")
    assert (found["status"], found["reasons"]) == ("equivalent", [])
    assert any("MeanStdFilter was applied" in note for note in found["notes"])


@pytest.mark.parametrize(
    ("factory", "status"), [("right_filter", "equivalent"), ("clipping_filter", "different")]
)
def test_users_own_filter_is_compared(ported, factory, status):
    table = f'[tool.migrate]\nobservation-filter = "MeanStdFilter"\nconnectors = "envs:{factory}"\n'
    write(ported, {"pyproject.toml": table})
    found = verdict("Net", "CartPole-v1")
    assert (found["status"], "logits in rollouts" in str(found["reasons"])) == (
        status,
        status == "different",
    )


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ("Ram", "equivalent", "(x - 128) / 128"),
        ("Ordered", "equivalent", "holds if the env returns an OrderedDict"),
        ("Unsorted", "different", "values under the wrong keys"),
    ],
)
def test_quirks_are_reported(ported, env, status, words):
    found = verdict("Net", f"envs:{env}")
    assert (found["status"], words in " ".join(found["notes"])) == (status, True)


def test_env_with_gyms_old_interface_is_played(ported):
    ran_with = verdict("Net", "envs:OldInterface")["ran_with"]
    assert (ran_with["real_episodes"], ran_with["steps"]) == (True, 9 + 9 + 7)


def test_report_says_what_was_not_shown(project):
    branch = '        if self.model_config["free_log_std"]:\n            self.head.eval()\n        return self._out[:, 1:]'
    source = MODEL.replace("        return self._out[:, 1:]", branch).replace(
        "self._out[:, 0]", "self._out[:, 0] * 0"
    )
    write(
        project,
        {
            "net.py": source + "\n    def central_value_function(self):\n        return 1\n",
            "c.json": '{"dim": 3}',
        },
    )
    out = run(".", "--verify", "--model-config", "c.json").out
    line = (project / "net.py").read_text().splitlines().index("            self.head.eval()") + 1
    for words in (
        f"Branches that never ran: net.py:{line}.",
        "Methods that never ran: central_value_function.",
        "stub critic",
        'config: {"dim": 3}',
    ):
        assert words in out


def test_legacy_python_needs_nothing_of_ours(ported, tmp_path):
    """This Python, with our packages and their dependencies hidden."""
    hook = "import sys\nsys.modules.update(dict.fromkeys(['rlmodule_rnn', 'libcst', 'typer', 'pathspec']))\n"
    write(
        tmp_path,
        {
            "site/sitecustomize.py": hook,
            "python": f'#!/bin/sh\ntouch used\nPYTHONPATH={tmp_path}/site exec {sys.executable} "$@"\n',
        },
    )
    (tmp_path / "python").chmod(0o755)
    assert (
        verdict("Recaller", "envs:Walk", "--legacy-python", tmp_path / "python")["status"]
        == "equivalent"
    )
    assert (ported / "used").exists()
    assert run("verify", ".", "--legacy-python", "nowhere/python").status == 2
    assert verdict("Net", "envs:Walk", "--legacy-python", "false")["reasons"] == [
        "legacy side: the process exited with status 1"
    ]


@pytest.mark.slow
def test_emitted_test_stands_alone_and_can_fail(ported, tmp_path):
    assert (
        run(
            "verify", ".", "--class", "Recaller", "--env", "envs:Walk", "--emit-tests", "tests"
        ).status
        == 0
    )
    moved = shutil.copytree(
        ported, tmp_path / "moved", ignore=shutil.ignore_patterns(".migrate", "envs.py")
    )
    without_the_old_stack = """
        import builtins
        real = builtins.__import__
        def guarded(name, globals=None, *args, **kwargs):
            if name.startswith("ray.rllib.models") and not globals["__name__"].startswith("ray."):
                raise ImportError(name)
            return real(name, globals, *args, **kwargs)
        builtins.__import__ = guarded
    """
    write(moved, {"tests/conftest.py": without_the_old_stack})
    # One process, since most of the time goes into imports.
    before_and_after_an_edit = """
import pathlib, sys, pytest
assert pytest.main(["-q"]) == 0
source = pathlib.Path("views.py")
source.write_text(source.read_text().replace("self.gru(x.view", "self.gru(1.01 * x.view"))
del sys.modules["views"]
sys.exit(pytest.main(["-q"]))
"""
    command = [sys.executable, "-c", before_and_after_an_edit]
    result = subprocess.run(command, cwd=moved, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout
    assert (result.returncode, "Recaller differs from its recording" in result.stdout) == (1, True)


def test_emitting_never_overwrites_an_edited_test(ported):
    command = ("verify", ".", "--class", "Net", "--emit-tests", "tests")
    assert run(*command).status == run(*command).status == 0
    edit(ported / "tests/test_net_net.py", "HERE = ", "HERE =  ")
    assert "other content" in run(*command).err


@pytest.mark.parametrize("ray", ["1.13.0", "2.9.3"])
def test_recording_of_format_1_from_an_old_ray(zoo, ray):
    path = FIXTURES / "recordings" / f"recaller_ray_{ray}.npz"
    assert serialization.load(path)["ray"] == ray
    assert_matches_recording(load("views:Recaller", [zoo]), path)


def test_recording_holds_no_pickles_and_has_a_version(tmp_path):
    with pytest.raises(TypeError, match="cannot hold"):
        serialization.save(tmp_path / "r.npz", {"x": np.array([object()])})
    serialization.save(tmp_path / "r.npz", {"format": 2})
    with pytest.raises(ValueError, match="newer"):
        serialization.load(tmp_path / "r.npz")
