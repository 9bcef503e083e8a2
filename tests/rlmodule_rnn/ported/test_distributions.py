"""Our old distributions against RLlib's, and a custom one in `Agent` and ONNX."""

import numpy as np
import onnxruntime
import pytest
import torch
import tree
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.models import ModelCatalog
from ray.rllib.models.torch import torch_action_dist

from rlmodule_rnn import Agent, ported
from tests.support import own_training

BOX = spaces.Box(-1, 1, (2,))
SPACES = [
    spaces.Discrete(3),
    spaces.MultiDiscrete([2, 3]),
    BOX,
    spaces.Box(0, 2, (2, 2), np.int32),
    spaces.Dict(b=BOX, a=spaces.Tuple([spaces.Discrete(2), spaces.MultiDiscrete([2, 2])])),
]
OF_BOXES = ["TorchBeta", "TorchSquashedGaussian", "TorchDirichlet", "TorchDiagGaussian"]


def answers(make, inputs, other):
    torch.manual_seed(0)
    one = make(inputs.clone(), None)
    action = one.sample()
    flat = torch.cat([x.reshape(len(x), -1) for x in tree.flatten(action)], 1)
    found = [*tree.flatten(action), one.sampled_action_logp()]
    found += [one.logp(flat if tree.is_nested(action) else action)]
    found += tree.flatten(one.deterministic_sample())
    if "Squashed" not in type(one).__name__:
        found += [one.entropy(), one.kl(make(other, None))]
    return found


@given(st.sampled_from([*SPACES, *OF_BOXES]), st.integers(0, 99))
def test_they_answer_as_rllibs_do(kind, seed):
    if isinstance(kind, str):
        ours, theirs, width = getattr(ported, kind), getattr(torch_action_dist, kind), 4
    else:
        ours, width = ported.get_action_dist(kind, {})
        theirs, expected = ModelCatalog.get_action_dist(kind, {}, framework="torch")
        assert width == expected
    inputs = 2 * torch.randn(2, 5, width, generator=torch.Generator().manual_seed(seed))
    found, expected = answers(ours, *inputs), answers(theirs, *inputs)
    torch.testing.assert_close(found, expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize("model", ["Flat", "Memory"])
@pytest.mark.slow
def test_an_autoregressive_one_in_onnx(model, tmp_path):
    parts, env = own_training.ported(), own_training.TwoParts
    torch.manual_seed(3)
    config = {"custom_action_dist": "chained"}
    module = RLModuleSpec(
        getattr(parts, model), env.observation_space, env.action_space, model_config=config
    ).build()
    for weight in module.parameters():
        weight.data.normal_(0, 2)
    agent = Agent(module)
    agent.export_onnx(tmp_path / "policy.onnx")
    session, seen = onnxruntime.InferenceSession(tmp_path / "policy.onnx"), set()
    for obs in np.random.default_rng(0).normal(0, 9, (12, 2)).astype(np.float32):
        agent.reset()
        inputs = {x.name: np.zeros((1, *x.shape[1:]), np.float32) for x in session.get_inputs()}
        outputs = session.run(None, inputs | {"obs": obs[None]})
        seen.add(action := agent.act(obs))
        assert action == (outputs[0][0], outputs[1][0])
    assert len(seen) > 1


def test_a_name_that_is_not_registered():
    with pytest.raises(ValueError, match="'gone', which is no ported distribution"):
        ported.get_action_dist(BOX, {"custom_action_dist": "gone"})
