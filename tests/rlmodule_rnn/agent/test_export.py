"""onnxruntime, without Ray or torch, does what the Agent does."""

import pickle
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector.utils import batch_space
from torch import nn

from rlmodule_rnn import Agent
from rlmodule_rnn.agent.export import exporter
from rlmodule_rnn.cores import CORES
from tests.support.cli import ROOT, slow
from tests.support.old_checkpoints import converted
from tests.support.rl import BOX, THREE, built, ported_spec

MASKED = Dict(
    action_mask=Dict(pick=MultiBinary(5)),
    image=Box(0, 255, (8, 8, 1), np.uint8),
    parts=Tuple([Discrete(3, start=1), BOX]),
)
ACTIONS = Dict(pick=MultiDiscrete([2, 3]), steer=Box(-3, 5, (2,)))

PLAYER = """
import json, pickle, sys
import numpy as np
sys.modules.update(torch=None, ray=None, rlmodule_rnn=None)
import onnxruntime

results = {}
for name, steps in pickle.load(open("inputs", "rb")).items():
    session = onnxruntime.InferenceSession(name + ".onnx")
    rows = len(next(iter(steps[0].values())))
    state = {
        key: np.repeat(np.array(x["values"], x["dtype"]).reshape(1, *x["shape"]), rows, 0)
        for key, x in json.loads(session.get_modelmeta().custom_metadata_map["initial_state"]).items()
    }
    wanted, results[name] = [x.name for x in session.get_inputs()], []
    for step in steps:
        values = session.run(None, {key: (step | state)[key] for key in wanted})
        outputs = dict(zip([x.name for x in session.get_outputs()], values))
        state = {key: outputs.pop(key.replace("state_in", "state_out")) for key in state}
        results[name].append(outputs)
pickle.dump(results, open("outputs", "wb"))
"""


def named(prefix, value):
    return {".".join(map(str, (prefix, *path))): x for path, x in tree.flatten_with_path(value)}


def played(agent, rows):
    """100 steps of inputs, and the actions and logits that torch gives."""
    (step,) = agent._policies.steps.values()
    space, decide, logits = batch_space(step.scaling.space, rows), step.decide, []
    space.seed(0)
    step.decide = lambda *args: (result := decide(*args), logits.append(result[1]))[0]
    inputs, outputs = [], []
    for rewards in np.random.default_rng(0).normal(size=(100, rows)).astype(np.float32):
        inputs.append(named("obs", obs := space.sample()) | {"reward": rewards})
        actions = named("action", agent.act_batch(obs, rewards))
        outputs.append(actions | {"logits": logits[-1].reshape(rows, -1).numpy()})
    return inputs, outputs


def agent_for(name):
    options = {"num_layers": 2, "prev_action": True, "prev_reward": True}
    if name in CORES:
        return Agent(built(MASKED, ACTIONS, core=name, **options))
    if core := {"blocks": "mingru", "positions": "attention"}.get(name):
        return Agent(built(core=core, core_options={name: True}))
    if name == "stacker":
        return Agent(ported_spec("views.Stacker", BOX, THREE).build())
    return Agent.from_checkpoint(converted("2.9.3", name))


OTHERS = "blocks", "positions", "stacker", "use_attention", "filter"


@pytest.mark.parametrize("names", [["gru", "use_lstm"], *slow([*CORES, *OTHERS])])
def test_every_core_and_ports_over_100_steps(zoo, tmp_path, names):
    torch.manual_seed(0)
    agents = {name: agent_for(name) for name in names}
    inputs, expected = {}, {}
    for name, agent in agents.items():
        agent.export_onnx(tmp_path / f"{name}.onnx")
        onnx.checker.check_model(model := onnx.load(tmp_path / f"{name}.onnx"))
        assert "Scan" not in {node.op_type for node in model.graph.node}
        assert b".py" not in model.SerializeToString()
        inputs[name], expected[name] = played(agent, rows=2)
    (tmp_path / "inputs").write_bytes(pickle.dumps(inputs))
    subprocess.run([sys.executable, "-c", PLAYER], cwd=tmp_path, check=True)
    found = pickle.loads((tmp_path / "outputs").read_bytes())

    for name in agents:
        assert found[name][0].keys() == expected[name][0].keys()
        for key, first in expected[name][0].items():
            ours, theirs = (
                np.stack([step[key] for step in side[name]]) for side in (found, expected)
            )
            assert ours.dtype == first.dtype
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-5, err_msg=f"{name} {key}")
    assert [x.name for x in onnx.load(tmp_path / "gru.onnx").graph.input][:5] == [
        "obs.action_mask.pick",
        "obs.image",
        "obs.parts.0",
        "obs.parts.1",
        "reward",
    ]


class Core(nn.Module):
    def __init__(self, input_size, hidden_size, num_layers, act):
        super().__init__()
        self.act = act

    def initial_state(self):
        return {"h": torch.ones(8)}

    def forward(self, x, state):
        return self.act(x) + state["h"][:, None], {"h": x[:, -1]}


def with_core(act):
    return Agent(built(core=Core, core_options={"act": act}))


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (
            lambda x: x if (99 * x[0, 0, 0]).sin() > 0 else -x,
            r"differs from torch's.*at test_export\.py:\d+",
        ),
        (lambda x: x + torch.randn_like(x), "no random numbers"),
        (torch.lgamma, "lgamma"),
    ],
)
def test_what_does_not_trace_is_refused_and_the_old_file_stays(act, message, tmp_path, capfd):
    (path := tmp_path / "policy.onnx").write_text("old")
    with pytest.raises(ValueError, match=message):
        with_core(act).export_onnx(path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
    assert capfd.readouterr().out == ""


def test_a_branch_is_pointed_out_and_a_fixed_batch_size_becomes_a_loop(tmp_path):
    agent = with_core(lambda x: x.reshape(len(x), 1, -1) if x.max() < 99 else -x)
    with pytest.warns(UserWarning, match=r"values in Python at test_export\.py:\d+") as caught:
        agent.export_onnx(tmp_path / "policy.onnx")
    assert not [one for one in caught if "deprecated" in str(one.message)]
    assert "Scan" in {node.op_type for node in onnx.load(tmp_path / "policy.onnx").graph.node}


@pytest.mark.skipif(torch.__version__ < "2.9", reason="the old exporter is this torch's own")
def test_the_old_exporter_takes_over_with_a_warning_and_the_same_names(tmp_path, monkeypatch):
    def interface():
        agent.export_onnx(tmp_path / "policy.onnx")
        model = onnx.load(tmp_path / "policy.onnx")
        return list(model.graph.input), list(model.graph.output), list(model.metadata_props)

    agent = Agent(built(Dict(free=Box(0, 1, (3,))), mask_key="free", prev_reward=True))
    current = interface()
    assert current[0][0].name == "obs.free"
    monkeypatch.setattr(exporter, "exported", lambda *_: 1 / 0)
    with pytest.warns(FutureWarning, match="division by zero. Its deprecated exporter wrote"):
        assert interface() == current


@pytest.mark.slow
def test_real_observations_stand_in_for_made_up_ones(tmp_path):
    agent = Agent(built(Dict(free=Box(0, 1, (3,))), mask_key="free"))
    with pytest.raises(ValueError, match=r"holds 0\.5"):
        agent.export_onnx(tmp_path / "policy.onnx", observations=[{"free": [0.5, 1, 1]}])
    agent.export_onnx(tmp_path / "policy.onnx", observations=[{"free": [0, 1, 1]}])
    assert (tmp_path / "policy.onnx").exists()


def test_code_in_the_docs(project):
    (project / "new").symlink_to(converted("2.9.3", "cartpole"))
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/reference/agent.md").read_text(), re.DOTALL
    )
    names = {}
    for block in blocks:
        if "MultiAgentEnv" not in block:
            exec(block, names)
    assert (names["rewards"].tolist(), names["ended"].any()) == ([1] * 4, False)
