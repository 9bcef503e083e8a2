"""A checkpoint is data: nothing in it runs, and a bad one gets a quick, clear error."""

import os
import pickle
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from migrate.codes.errors import MigrateError
from migrate.sandbox.checkpoints import read_checkpoint
from rlmodule_rnn.checkpoints.pickles import read_pickle
from rlmodule_rnn.checkpoints.values import Decoder
from tests.support.cli import run, write
from tests.support.old_checkpoints import altered, copy_of, old
from tests.support.rl import built


class WritesAFile:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.write_text, (self.path, "ran")


def test_a_pickle_that_would_write_a_file_writes_none(tmp_path):
    trap = tmp_path / "trap"

    def change(state):
        state["policy_spec"]["config"]["callbacks"] = WritesAFile(trap)

    path = altered(tmp_path, change, "filter")
    assert run("checkpoint", path, tmp_path / "new").status == 0
    payload = pickle.dumps(WritesAFile(trap))
    write(
        tmp_path,
        {"one/checkpoint-1": payload, "two/checkpoint-1": pickle.dumps({"worker": payload})},
    )
    for name in ("one", "two"):
        assert run("checkpoint", tmp_path / name, tmp_path / "other").status == 2
    assert not trap.exists()
    pickle.loads((path / "policy_state.pkl").read_bytes())
    assert trap.exists()


def refusal(path):
    """The message, or None if it was read; in 2 CPU-seconds and 50 MB."""
    start = time.process_time()
    tracemalloc.start()
    try:
        read_checkpoint(path)
    except MigrateError as error:
        return str(error)
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 50e6
        assert time.process_time() - start < 2
    return None


FILES = [
    ("1.0.1", "two_policies", "checkpoint-2"),
    ("1.13.0", "filter", "checkpoint-2"),
    ("2.9.3", "filter", "policies/default_policy/policy_state.pkl"),
    ("2.2.0", "two_policies", "algorithm_state.pkl"),
]


@pytest.mark.parametrize(("version", "case", "name"), FILES)
def test_truncated_and_altered_files(version, case, name, tmp_path):
    folder = copy_of(version, case, tmp_path)
    data = (folder / name).read_bytes()
    places = st.integers(0, len(data) - 1)
    edits = st.tuples(places, st.integers(0, 4), st.binary(min_size=1, max_size=4))

    @settings(max_examples=40)
    @given(places, st.lists(edits, min_size=1, max_size=3))
    def check(length, edits):
        (folder / name).write_bytes(data[:length])
        assert f"{name} is damaged" in refusal(folder)
        changed = bytearray(data)
        for place, removed, new in edits:
            changed[place : place + (removed or len(new))] = new
        (folder / name).write_bytes(changed)
        # A pickle has no checksum, so a change may also leave a sound checkpoint.
        message = refusal(folder)
        assert message is None or (folder.name in message and len(message) < 1000)

    check()


def nest(depth):
    """A value of 2 ** depth leaves, in a few bytes for each level."""
    return b"K\x01" + b"\x94" + b"".join(b"h" + bytes([i]) + b"\x86\x94" for i in range(depth))


@pytest.mark.parametrize(
    "data",
    [
        pytest.param(b"", id="empty"),
        pytest.param(b"PK\x03\x04 as torch.save writes", id="zip"),
        pytest.param(b"version https://git-lfs", id="text"),
        pytest.param(pickle.dumps([1, 2]), id="another pickle"),
        pytest.param(pickle.dumps({"worker": b"\x80\x04}"}), id="inner pickle cut"),
        pytest.param(b"\x80\x04\x8e" + (2**40).to_bytes(8, "little"), id="claims a terabyte"),
        pytest.param(b"\x80\x04Nr\xff\xff\xff\xff.", id="huge memo index"),
        pytest.param(b"\x80\x04}" + nest(200) + b"Ns.", id="key that hashes for ever"),
        pytest.param(b"\x80\x04}N" + b"\x85" * 20_000 + b"Ns.", id="deep key"),
    ],
)
def test_foreign_and_hostile_files(data, tmp_path):
    write(tmp_path, {"checkpoint-1": data})
    assert "is damaged, or not an RLlib checkpoint" in refusal(tmp_path)


def model(state):
    return state["policy_spec"]["config"]["model"]


def endless(state):
    model(state)["fcnet_hiddens"].append(model(state))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s["policy_spec"].update(policy_class="PPOTF1Policy"), "TensorFlow"),
        (lambda s: s["policy_spec"]["config"].update(framework="tf2"), "TensorFlow"),
        (lambda s: s.update(weights=list(s["weights"].values())), "TensorFlow"),
        (lambda s: s["policy_spec"].update(policy_class="DDPGTorchPolicy"), "recurrent_sac_spec"),
        (lambda s: s["policy_spec"]["config"].update(_enable_new_api_stack=True), "early form"),
        (lambda s: s["weights"].update(offset=np.full(5, np.nan)), "the weight offset holds NaN"),
        (lambda s: s["weights"].update(offset=np.array([None])), "does not hold numbers"),
        (lambda s: s.update(weights={}), "no policy with weights"),
        (lambda s: s.pop("policy_spec"), "no config"),
        (endless, "unpacks to far more than it holds"),
    ],
)
def test_policies_that_cannot_be_converted(change, message, tmp_path):
    assert message in refusal(altered(tmp_path, change))


def test_oversized_file_and_model(tmp_path):
    folder = copy_of("1.13.0", "filter", tmp_path)
    os.truncate(folder / "checkpoint-2", 5 * 2**30)
    assert "has 5 GB, over the limit of 4" in refusal(folder)

    path = altered(tmp_path, lambda state: model(state).update(fcnet_hiddens=[10**5] * 2), "filter")
    result = run("checkpoint", path, tmp_path / "new")
    assert result.status == 2
    assert "far larger than its weights" in result.err
    assert not (tmp_path / "new").exists()


def test_folders_that_are_something_else(tmp_path):
    assert "does not exist" in refusal(tmp_path / "nothing")
    assert "not an RLlib checkpoint" in refusal(tmp_path)
    assert "Name one of them, such as" in refusal(old("2.9.3", "filter").parent)
    built().save_to_path(tmp_path)
    assert "needs no conversion" in refusal(tmp_path)


def test_policy_id_cannot_leave_the_new_folder(tmp_path):
    state = {"../out": {"weights": {"w": np.zeros(1)}}}
    worker = {"state": state, "policy_config": {"framework": "torch"}}
    write(tmp_path, {"checkpoint-1": pickle.dumps({"worker": pickle.dumps(worker)})})
    assert "cannot be the name of a folder" in refusal(tmp_path)


scalars = (
    st.none()
    | st.booleans()
    | st.integers(-(2**59), 2**59)
    | st.text("aé€")
    | st.floats(allow_nan=False)
)
values = st.recursive(
    scalars,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text("ab"), inner),
    max_leaves=10,
)


@given(
    values,
    st.sampled_from([3, 4, 5]),
    st.sampled_from(["<f4", ">f8", "?", "<u1"]),
    st.permutations([0, 1, 2]),
)
def test_reader_agrees_with_pickle(value, protocol, dtype, axes):
    array = np.arange(24).reshape(2, 3, 4).astype(dtype).transpose(axes)
    plain, stored = read_pickle(pickle.dumps((value, array), protocol))
    assert plain == value
    np.testing.assert_array_equal(Decoder(0).array(stored), array)
