"""What editors and type checkers know of the specs."""

import inspect
import re
import subprocess
import sys

import pytest

import rlmodule_rnn
from tests.support.cli import ROOT

#: Following torch and Ray would take a minute.
MYPY_INI = """
[mypy]
follow_imports = skip
ignore_missing_imports = True
[mypy-rlmodule_rnn,rlmodule_rnn.specs,rlmodule_rnn.options]
follow_imports = silent
"""
SCRIPT = """\
from rlmodule_rnn import recurrent_q_spec, recurrent_sac_spec, recurrent_spec
from rlmodule_rnn import recurent_spec  # attr-defined
recurrent_spec(core="lstm", hidden_size=64, fcnet_hiddens=[32], mask_key=None, vf_share_layers=True)
recurrent_q_spec(core_options={"window": 4}, prev_action=True)
recurrent_sac_spec(free_log_std=True)
recurrent_spec(hiden_size=64)  # call-arg
recurrent_spec(hidden_size="64")  # arg-type
recurrent_q_spec(free_log_std=True)  # call-arg
recurrent_sac_spec(vf_share_layers=True)  # call-arg
"""


def test_a_type_checker_rejects_wrong_options_and_no_others(tmp_path):
    (tmp_path / "mypy.ini").write_text(MYPY_INI)
    command = [sys.executable, "-m", "mypy", "--config-file", tmp_path / "mypy.ini"]
    command += ["--cache-dir", tmp_path, "-c", SCRIPT]
    report = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout
    lines = enumerate(SCRIPT.splitlines(), start=1)
    expected = [(str(number), line.split("# ")[1]) for number, line in lines if "#" in line]
    assert re.findall(r":(\d+): error: .*\[([a-z-]+)\]$", report, re.MULTILINE) == expected


@pytest.mark.parametrize("name", ["recurrent_spec", "recurrent_q_spec", "recurrent_sac_spec"])
def test_the_signature_has_the_options_and_the_spec_only_those_given(name):
    spec = getattr(rlmodule_rnn, name)
    parameters = inspect.signature(spec).parameters
    assert list(parameters) == spec().module_class.options_class.names()
    assert parameters["hidden_size"].default == 256
    assert spec(num_layers=2).model_config == {"num_layers": 2}
