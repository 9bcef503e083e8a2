"""The direct form computes what the legacy class and the general form do, and reads well."""

import os
import re
import runpy
import socket
import subprocess
import sys
from random import Random
from unittest import mock

import pytest
import torch
from hypothesis import Phase, find, given, settings
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.core.rl_module.torch.torch_rl_module import TorchDDPRLModule

from tests.support.cli import MODEL, ROOT, edit, migrate, run, write
from tests.support.forms import assert_forms_are_equal, build, legacy_model, ported, roll_out
from tests.support.idioms import BOX, TRAPS, legacy_classes


@settings(max_examples=30)
@given(composed=legacy_classes())
def test_legacy_general_and_direct_forms_are_equal(tmp_path_factory, composed):
    assert_forms_are_equal(tmp_path_factory, composed)


@pytest.mark.parametrize("name", TRAPS)
def test_forms_are_equal_where_a_pass_could_go_wrong(tmp_path_factory, name):
    assert_forms_are_equal(tmp_path_factory, TRAPS[name])


RECURRENT = """\
import torch
from ray.rllib.models.torch.torch_modelv2 import TorchModelV2
from ray.rllib.policy.rnn_sequencing import add_time_dimension
from torch import nn


class Net(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.lstm = nn.LSTM(4, 5, batch_first=True)
        self.pi, self.vf = nn.Linear(5, num_outputs), nn.Linear(5, 1)

    def get_initial_state(self):
        return [torch.zeros(5), torch.zeros(5)]

    def forward(self, input_dict, state, seq_lens):
        flat = input_dict["obs_flat"].float()
        steps = flat.shape[0] // seq_lens.shape[0]
        x = add_time_dimension(flat, max_seq_len=steps, framework="torch")
        self._y, (hn, cn) = self.lstm(x, (state[0][None], state[1][None]))
        return self.pi(self._y).reshape(-1, self.num_outputs), [hn[0], cn[0]]

    def value_function(self):
        return self.vf(self._y).reshape(-1)
"""


def sequences(module):
    state = {k: x.expand(2, *x.shape) for k, x in module.get_initial_state().items()}
    return {"obs": torch.randn(2, 3, 4), "state_in": state}


def test_a_fold_that_is_undone_at_once_goes_and_state_is_named(project):
    cls, _ = ported(project, RECURRENT)
    text = (project / "net.py").read_text()
    assert not any(word in text for word in ("fold_time", "add_time", "reshape", "seq_lens"))
    module = build(cls)
    outputs = module.forward_train(sequences(module))
    assert list(outputs["state_out"]) == ["h", "c"]
    assert outputs["embeddings"].shape == (2, 3, 5)


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_outputs_that_a_user_adds_reach_the_learner(project, is_unrolled):
    ported(project, RECURRENT)
    scale = "x.shape[1] * " if is_unrolled else ""
    edit(project / "net.py", "        y, (hn", f"        x = {scale}x\n        y, (hn")
    edit(project / "net.py", "Columns.EMBEDDINGS: y,", 'Columns.EMBEDDINGS: y, "seen": x,')
    module = build(runpy.run_path(str(project / "net.py"))["Net"])
    batch = sequences(module)
    torch.testing.assert_close(module.forward_train(batch)["seen"], batch["obs"])


def test_a_value_that_is_nan_on_a_final_step_spoils_no_gradient(project):
    source = MODEL.replace("return self._out[:, 0]", "return self._out[:, 0] / self._size")
    source = source.replace("        self._out =", '        self._size = input_dict["obs"].sum(1)\n        self._out =')  # fmt: skip
    cls, (entry,) = ported(project, source)
    assert entry["form"] == "direct"
    module = build(cls)
    batch = {"obs": torch.tensor([[1.0] * 4, [0.0] * 4]), "loss_mask": torch.tensor([True, False])}
    values = module.compute_values(batch, module.forward_train(batch)["embeddings"])
    values[0].backward()
    assert values.isfinite().all()
    assert module.head.weight.grad.isfinite().all()


@pytest.mark.parametrize("flags", [(), ("--ignore", "M005")])
def test_use_lstm_wraps_a_class_in_either_form(project, flags, tmp_path):
    source = MODEL.replace("num_outputs + 1)", "6)\n        self.num_outputs = 5")
    config = {"use_lstm": True, "lstm_cell_size": 7}
    old, _ = legacy_model(source, BOX, config, "Net")
    module = build(ported(project, source, *flags)[0], **config)
    module.load_state_dict(old.state_dict(), strict=True)
    module.save_to_path(tmp_path / "saved")
    module, batch = RLModule.from_checkpoint(tmp_path / "saved"), sequences(module)
    expected = roll_out(old, batch["obs"], torch.zeros(2, 3))
    found = module.forward_train(batch)["action_dist_inputs"], module.compute_values(batch)
    torch.testing.assert_close(found, expected)


IN_FORWARD = "        self._out ="


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (IN_FORWARD, "        log(self)\n" + IN_FORWARD),
        (IN_FORWARD, "        if self.name:\n    " + IN_FORWARD),
        (IN_FORWARD, "        self._out = 0 * getattr(self, '_out', torch.ones(1)).sum() +"),
        ("    def value_f", "    def peek(self):\n        return self._out\n    def value_f"),
        ("self._out[:, 0]\n", "self._out[:, 0]\ndef show(model):\n    return model._out\n"),
        ("self._out[:, 0]\n", "self._out[:, 0]\ndef show(model):\n    return getattr(model, '_out', 0)\n"),
        ("self._out[:, 0]\n", "self._out[:, 0]\nclass Host(TorchModelV2):\n    def show(self):\n        return self.eyes._out\n"),
    ],
)  # fmt: skip
def test_a_cache_that_other_code_may_read_stays_an_attribute(project, old, new):
    assert old in MODEL
    cls, entries = ported(project, "def log(x): return x\n" + MODEL.replace(old, new, 1))
    module, batch = build(cls), {"obs": torch.randn(2, 4)}
    embeddings = module.forward_train(batch)["embeddings"]
    expected = module._out[:, 0]
    module.forward_train({"obs": torch.randn(2, 4)})
    torch.testing.assert_close(module.compute_values(batch, embeddings), expected)
    assert entries[0]["form"] == "direct"


@pytest.mark.parametrize(
    ("old", "new", "form", "reason"),
    [
        ("    def forward", "    @log\n    def forward", "mixed", "decorator @log"),
        (IN_FORWARD, "        self.value_function()\n" + IN_FORWARD, "mixed", "own `value_function`"),
        ("value_function(self)", "value_function(self, x=0)", "mixed", "has arguments"),
        (IN_FORWARD, "        view = ViewRequirement('state_out_0', shift='-2:-1')\n" + IN_FORWARD, "mixed", "earlier steps"),
        ("(self, obs_space, action_space, num_outputs, model_config, name)\n", "(self, obs_space, action_space, num_outputs, {}, name)\n", "mixed", "another model_config"),
    ],
)  # fmt: skip
def test_report_says_what_kept_a_class_from_the_direct_form(project, old, new, form, reason):
    assert old in MODEL
    write(project, {"net.py": "def log(x): return x\n" + MODEL.replace(old, new, 1)})
    entry = migrate(".", "--check").json["classes"][0]
    assert entry["form"] == form
    assert reason in "".join(entry["obstacles"])
    shown = run(".").out
    assert f"{form} form" in shown
    assert reason in shown


@pytest.mark.parametrize(("indent", "newline"), [("\t", "\n"), ("  ", "\r\n")])
def test_indentation_and_line_ends_are_the_files_own(project, indent, newline):
    def styled(text):
        return text.replace("    ", indent).replace("\n", newline).encode()

    write(project, {"plain/net.py": RECURRENT, "styled/net.py": styled(RECURRENT)})
    migrate(".")
    assert (project / "styled/net.py").read_bytes() == styled(
        (project / "plain/net.py").read_text()
    )


def test_a_legacy_subclass_of_a_direct_port_is_refused_and_cannot_be_built(project):
    write(project, {"base/net.py": MODEL})
    migrate("base")
    child = "class Child(Net):\n    def forward(self, input_dict, state, seq_lens):\n        pass\n"
    write(project, {"child.py": "from base.net import Net\n" + child})
    assert migrate(".").classes == {"Net": "already ported", "Child": "M111"}
    namespace = runpy.run_path(str(project / "base/net.py"))
    exec(child, namespace)
    with pytest.raises(TypeError, match=r"Child\.forward would never be called"):
        build(namespace["Child"])


def test_state_can_be_named_inside_an_f_string(project):
    check = '        assert len(flat), f"{state[0].shape}"\n        x = add'
    cls, (entry,) = ported(project, RECURRENT.replace("        x = add", check))
    assert entry["form"] == "direct"
    module = build(cls)
    assert module.compute_values(sequences(module)).shape == (2, 3)


def test_value_layers_learn_under_distributed_data_parallel(project, tmp_path):
    module = build(ported(project, RECURRENT)[0])
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME=socket.if_nameindex()[0][1]):
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        shared = TorchDDPRLModule(module, find_unused_parameters=True)
        for batch in (sequences(module), sequences(module)):
            outputs = shared.forward_train(batch)
            values = module.compute_values(batch, outputs["embeddings"])
            (values.sum() + outputs["action_dist_inputs"].sum()).backward()
    finally:
        torch.distributed.destroy_process_group()
    assert module.vf.weight.grad.abs().sum() > 0


def test_values_that_need_no_embeddings_come_from_the_training_pass(project):
    source = MODEL.replace("self._out = self.head(", "out = self.keep(self.head, ")
    source = source.replace("return self._out[:, 1:]", "return out[:, 1:]")
    source = source.replace("self._out[:, 0]", "KEPT[-1][:, 0]") + (
        "    def keep(self, layer, x):\n"
        "        KEPT.append(nn.functional.dropout(layer(x), training=self.training))\n"
        "        return KEPT[-1]\n"
        "KEPT = []\n"
    )
    cls, (entry,) = ported(project, source)
    module, batch = build(cls), {"obs": torch.ones(64, 4)}
    values = module.compute_values(batch, module.forward_train(batch).get("embeddings"))
    assert (entry["form"], bool((values == 0).any())) == ("direct", True)


def test_a_part_gets_no_methods_for_rllib_also_if_it_is_imported_under_another_name(project):
    host = MODEL.replace("class Net(", "from parts import Eyes\nclass Host(")
    host = host.replace("        self.head =", "        self.eyes = Eyes(1, 2, 3, 4, 5)\n        self.head =")  # fmt: skip
    write(project, {"parts/__init__.py": "from .net import Net as Eyes\n", "parts/net.py": MODEL})
    write(project, {"host.py": host})
    for _ in range(2):
        assert [entry["form"] for entry in migrate(".").json["classes"]] == ["direct", "direct"]
    text = (project / "parts/net.py").read_text()
    assert re.findall(r"def (\w+)", text) == ["__init__", "forward", "value_function"]


@pytest.mark.parametrize("seed", range(4))
def test_a_file_that_ruff_passes_still_passes(project, seed):
    def ruff(*arguments):
        command = [sys.executable, "-m", "ruff", *arguments, "--no-cache"]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stdout if done.returncode else ""

    composed = find(legacy_classes(), lambda c: len(c.source) % 4 == seed, random=Random(seed), settings=settings(phases=[Phase.generate]))  # fmt: skip
    rules = f'line-length = {80 + 10 * seed}\nlint.select = ["E4", "E7", "F", "I", "W"]\n'
    write(project, {"net.py": composed.source + "\n", "ruff.toml": rules})
    assert ruff("check", "--fix", "--unsafe-fixes") + ruff("format") == ""
    assert migrate(".").classes["Net"] == "ported"
    assert ruff("check") + ruff("format", "--diff") == ""


def test_a_recurrent_base_whose_constructor_is_called_by_name(project):
    source = (ROOT / "examples/legacy_project/models/scout.py").read_text()
    cls, (entry,) = ported(
        project,
        source.replace("super().__init__(", "RecurrentNetwork.__init__(self, "),
        name="Scout",
    )
    assert entry["form"] == "direct"
    module = build(cls)
    assert module.compute_values(sequences(module)).shape == (2, 3)


@pytest.mark.parametrize("entry", ["{}: What it is.", "{} : Any", ":param Any {}: What it is."])
def test_docstrings_name_the_new_places_of_the_arguments(project, entry):
    def docstring(*names):
        lines = [
            "Reads name: and state.",
            *map(entry.format, names),
            "Returns:",
            "state: The same.",
            '"""\n',
        ]
        return '"""' + "\n        ".join(lines)

    source = MODEL.replace("name):\n", "name):\n        " + docstring("obs_space", "name"))
    source = source.replace("seq_lens):\n", "seq_lens):\n        " + docstring("input_dict"))
    ported(project, source.replace("input_dict: What", "input_dict (SampleBatch): What"))
    text = (project / "net.py").read_text()
    assert docstring("self.obs_space", "self.name") in text
    assert docstring("batch").removesuffix('        """\n') + "\n        Ported: this takes" in text
