"""What a model holds outside `state_dict` is alike in the copies that act and that learn."""

import importlib
import sys

import gymnasium
import numpy as np
import pytest
import torch
from ray.rllib.core.rl_module.rl_module import RLModule, RLModuleSpec

from tests.support.cli import IMPORTS, migrate, write

CLASS = """

class {name}(TorchModelV2, nn.Module):
    def __init__(self, obs_space, action_space, num_outputs, model_config, name):
        TorchModelV2.__init__(self, obs_space, action_space, num_outputs, model_config, name)
        nn.Module.__init__(self)
        self.head = nn.Linear(4, num_outputs + 1)
        self._out = torch.zeros(1)
        {built}

    def forward(self, input_dict, state, seq_lens):
        x = input_dict["obs"]
        if self.training:
            {trained}
        {step}
        self._out = self.head(x)
        return self._out[:, 1:], state

    def value_function(self):
        return self._out[:, 0]
"""
HELPER = """import numpy as np


class Mean:
    def __init__(self):
        self.value = np.zeros(4, np.float32)
"""
#: What the constructor, a training pass and every pass do.
MODELS = {
    "Drawn": (
        "self.proj, self.layers, self.gain = torch.randn(4, 4), [nn.Linear(4, 4)], np.random.rand()",
        "pass",
        "x = self.layers[0](x @ self.proj) * self.gain",
    ),
    "Trained": (
        "self.mean, self.counts, self.last = Mean(), {'updates': 0}, None",
        "self.mean.value += 1; self.counts['updates'] += 1; self.last = x.mean(0)",
        "x = x * (1 + self.counts['updates']) - torch.tensor(self.mean.value)"
        " + (0 if self.last is None else self.last)",
    ),
    "Lazy": (
        "self.proj = None",
        "pass",
        "self.proj = torch.randn(4, 4) if self.proj is None else self.proj; x = x @ self.proj",
    ),
    "Plain": (
        "self.scale, self.calls = torch.tensor(model_config['max_seq_len']), 0",
        "pass",
        "self.calls += 1; x = x * self.scale",
    ),
    "Counts": ("self.calls = 0", "pass", "self.calls += 1; x = x * (1 + (self.calls > 10**5))"),
    "Grows": ("self.log = []", "self.log.append(1)", "x = x * (1 + len(self.log))"),
}
ENV = gymnasium.make("CartPole-v1")
BATCH = {"obs": torch.linspace(-1, 1, 8).reshape(2, 4)}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unregistered")
    classes = (
        CLASS.format(name=name, built=built, trained=trained, step=step)
        for name, (built, trained, step) in MODELS.items()
    )
    write(folder, {"outside_state.py": IMPORTS + HELPER + "".join(classes)})
    assert migrate(folder).status == 0
    sys.path.insert(0, str(folder))
    yield folder
    sys.path.remove(str(folder))


def build(name, inference_only=False, **config):
    cls, spaces = (
        getattr(importlib.import_module("outside_state"), name),
        (ENV.observation_space, ENV.action_space),
    )
    return RLModuleSpec(cls, *spaces, inference_only=inference_only, model_config=config).build()


def logits(module):
    return module.forward_inference(BATCH)["action_dist_inputs"]


@pytest.mark.parametrize("name", ["Drawn", "Trained", "Lazy"])
def test_runners_targets_and_checkpoints_follow_the_learner(folder, tmp_path, name):
    learner, runner, restored = build(name), build(name, inference_only=True), build(name)
    for module in (learner, restored):
        module.make_target_networks()
    for _ in range(2):
        logits(runner)
        learner.forward_train(BATCH)
        runner.set_state(learner.get_state())
        assert torch.equal(logits(runner), logits(learner))
    learner.save_to_path(tmp_path)
    restored.restore_from_path(tmp_path)
    targets = learner.get_target_network_pairs()[0][1], restored._target_network[0]
    for copy in (RLModule.from_checkpoint(tmp_path), restored, *targets):
        assert torch.equal(logits(copy), logits(learner))
    assert list(learner.state_dict()) == ["head.weight", "head.bias"]
    restored.set_state({key: x.numpy() for key, x in learner.state_dict().items()})


@pytest.mark.filterwarnings("error:Rollouts change")
def test_caches_settings_and_what_rollouts_count_stay_where_they_are(folder):
    learner, runner = build("Plain"), build("Plain", inference_only=True, max_seq_len=3)
    learner.forward_train(BATCH)
    assert list(learner.get_state()) == list(learner.state_dict())
    runner.set_state(learner.get_state())
    assert (runner.calls, int(runner.scale)) == (0, 3)


def test_a_later_format_is_refused(folder):
    module = build("Drawn")
    with pytest.raises(ValueError, match="newer rlmodule-rnn"):
        module.set_state(module.get_state() | {"unregistered/2/number/gain": np.ones(())})


def test_verify_holds_both_copies_to_the_old_model(folder):
    with pytest.warns(UserWarning, match="Rollouts change Counts.calls"):
        build("Counts")
    verdicts = migrate("verify", folder, "--env", "CartPole-v1").verdicts
    reasons = {name: "".join(one["reasons"]) for name, one in verdicts.items()}
    assert reasons.pop("Counts").startswith("Rollouts change Counts.calls")
    assert reasons.pop("Grows").startswith("after training, the copy that acts differs")
    assert reasons == dict.fromkeys(["Drawn", "Trained", "Lazy", "Plain"], "")
