"""The checkpoints that real old Rays wrote, and ways to convert and alter them."""

import atexit
import importlib
import json
import pickle
import shutil
import sys
import tempfile
from functools import cache
from pathlib import Path

from gymnasium import spaces

from migrate.checkpoint import job
from migrate.sandbox.checkpoints import read_checkpoint
from rlmodule_rnn.ported import BuiltInModel
from tests.support.cli import FIXTURES, migrate, write

SOURCE = FIXTURES / "old_checkpoints"
KEEPER = "old_models:Keeper"
#: Ray 1.0 saved no spaces.
FILTER_SPACES = (
    spaces.Dict(far=spaces.Box(900, 1000, (2,)), kind=spaces.Discrete(2)),
    spaces.MultiDiscrete([2, 3]),
)


@cache
def _scratch():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


@cache
def _unpacked(version):
    shutil.unpack_archive(SOURCE / f"ray-{version}.zip", _scratch() / version)
    return _scratch() / version


def old(version, case):
    """Shared between tests: alter only a `copy_of` it."""
    return next((_unpacked(version) / case).glob("checkpoint_*"))


def copy_of(version, case, folder):
    path = old(version, case)
    return shutil.copytree(path.parent, folder / case) / path.name


def expected(version, case):
    return json.loads((old(version, case).parent / "episodes.json").read_text())


@cache
def ported_project():
    folder = shutil.copytree(SOURCE / "project", _scratch() / "project")
    assert migrate(folder).status == 0
    sys.path.insert(0, str(folder))
    return folder


@cache
def converted(version, case):
    """What the command's child process does, in this one."""
    ported_project()
    folder = _scratch() / f"new-{version}-{case}"
    cls = importlib.import_module("old_models").Keeper if case == "custom" else BuiltInModel
    for name, policy in read_checkpoint(old(version, case)).policies.items():
        result = job.convert(policy, cls, policy.spaces or FILTER_SPACES, folder / name)
        assert (result["problems"], result["optimizer"]) == ([], True)
    return folder


class _Anything:
    def __init__(self, *args):
        pass

    def __setstate__(self, state):
        pass


class _Forgiving(pickle.Unpickler):
    """Python's own reader, with stand-ins for what only the old Ray has."""

    def find_class(self, module, name):
        is_data = module.startswith(("numpy", "collections"))
        return super().find_class(module, name) if is_data else _Anything


def policy_state(case):
    with (old("2.9.3", case) / "policies/default_policy/policy_state.pkl").open("rb") as file:
        return _Forgiving(file).load()


def altered(folder, change, case="custom"):
    """A lone policy checkpoint, after `change` has had its state."""
    change(state := policy_state(case))
    write(folder, {"policy/policy_state.pkl": pickle.dumps(state)})
    return folder / "policy"
