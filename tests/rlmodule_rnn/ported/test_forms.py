"""A port's form is told by what it does, however its methods are written."""

import functools

import pytest
import torch
from ray import cloudpickle
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from torch import nn

from rlmodule_rnn.ported import FullyConnectedNetwork, PortedModule
from tests.support.rl import BOX, THREE


class Legacy:
    def __init__(self, obs_space, action_space, num_outputs, model_config, name, width=2):
        super().__init__(obs_space, action_space, num_outputs, model_config, name)
        self.rnn, self.pi = nn.GRU(4, width, batch_first=True), nn.Linear(width, num_outputs)

    def initial_state_list(self):
        return [torch.ones(self.rnn.hidden_size)]

    def forward(self, input_dict, state, seq_lens):
        x = input_dict["obs"].unflatten(0, (len(seq_lens), -1))
        y, h = self.rnn(x, state[0][None])
        self.features = y.flatten(0, 1)
        return self.pi(self.features), [h[0]]

    def value_function(self):
        return self.features.sum(1)


class Plain(Legacy, PortedModule):
    pass


class Direct:
    def setup(self, width=2):
        self.rnn, self.pi = nn.GRU(4, width, batch_first=True), nn.Linear(width, self.num_outputs)

    def _forward(self, batch, **kwargs):
        y, h = self.rnn(self.flat_obs_from(batch), batch["state_in"]["h"][None])
        return {"action_dist_inputs": self.pi(y), "state_out": {"h": h[0]}, "embeddings": y}

    def compute_values(self, batch, embeddings=None):
        return embeddings.sum(-1)


class Remembers:
    def get_initial_state(self):
        return {"h": torch.ones(self.rnn.hidden_size)}


def build(cls):
    torch.manual_seed(0)
    return RLModuleSpec(cls, BOX, THREE, model_config={"custom_model_config": {"width": 5}}).build()


def results(cls):
    module = build(cls)
    state = {key: x.expand(2, 5) for key, x in module.get_initial_state().items()}
    batch = {"obs": torch.randn(2, 3, 4), "state_in": state}
    outputs = module.forward_train(batch)
    values = module.compute_values(batch, outputs["embeddings"])
    return outputs["action_dist_inputs"], *outputs["state_out"].values(), values


def decorated(method, keeps_its_name):
    def wrapper(*args, **kwargs):
        return method(*args, **kwargs)

    return functools.wraps(method)(wrapper) if keeps_its_name else wrapper


def written(way, name, method, *bases):
    """A class that has `method` under `name`."""
    if way == "mixin":
        return type("Port", (type("Mixin", (), {name: method}), *bases), {})
    members = {
        "helper": {name: lambda self, *args, **kwargs: self.helper(*args, **kwargs)},
        "decorator": {name: decorated(method, keeps_its_name=True)},
        "bare decorator": {name: decorated(method, keeps_its_name=False)},
    }
    return type("Port", bases, {"helper": method, **members[way]})


WAYS = ["helper", "decorator", "bare decorator", "mixin"]
HANDOVERS = {
    "setup": lambda self, **options: self.run_init(),
    "_forward": lambda self, batch, **kwargs: self.run_forward(batch),
    "get_initial_state": lambda self: self.state_as_dict(self.initial_state_list()),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", HANDOVERS)
@pytest.mark.parametrize("legacy_is_in", ["parent", "child"])
def test_general_form(way, name, legacy_is_in):
    if legacy_is_in == "parent":
        cls = written(way, name, HANDOVERS[name], Plain)
    else:
        cls = type("Child", (Legacy, written(way, name, HANDOVERS[name], PortedModule)), {})
    torch.testing.assert_close(results(cls), results(Plain), rtol=0, atol=0)
    part = cls(BOX, THREE, 3, {}, "part", width=7)
    assert part({"obs": torch.zeros(1, 4)}, [torch.ones(1, 7)], torch.ones(1))[0].shape == (1, 3)
    assert part.get_initial_state()[0].tolist() == [1] * 7


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", ["setup", "_forward", "get_initial_state"])
@pytest.mark.parametrize("base", [PortedModule, FullyConnectedNetwork])
def test_direct_form_also_beside_legacy_methods_that_are_left_over(way, name, base):
    method = getattr(Direct, name, None) or Remembers.get_initial_state
    cls = written(way, name, method, Direct, Remembers, base)
    torch.testing.assert_close(results(cls), results(Plain))


def test_state_of_a_mixin_can_be_replaced_and_is_a_list_in_a_part():
    class Port(Direct, Remembers, PortedModule):
        pass

    class Child(Port):
        def get_initial_state(self):
            return {"h": 2 * super().get_initial_state()["h"]}

    assert build(Child).get_initial_state()["h"].tolist() == [2] * 5
    assert Child(BOX, THREE, 3, {}, "part").get_initial_state()[0].tolist() == [2] * 2
    copied = cloudpickle.loads(cloudpickle.dumps(Port))
    torch.testing.assert_close(results(copied), results(Plain))


def test_code_before_a_delegation_has_the_module_and_a_batch_and_leaves_no_trace():
    class Port(Plain):
        def setup(self):
            self.model_config["custom_model_config"]["width"] += self.action_space.n.item() - 3
            self.calls = 0
            self.run_init()

        def _forward(self, batch, **kwargs):
            self.calls += 1
            assert self.rnn(self.obs_from(batch), batch["state_in"]["state_0"][None])
            return self.run_forward(batch)

    assert build(Port).calls == 0
    torch.testing.assert_close(results(Port), results(Plain), rtol=0, atol=0)


class HandsOverLate(Plain):
    def _forward(self, batch, **kwargs):
        assert batch["obs"].any(), "A trial has only zeros."
        return self.run_forward(batch)


def test_a_stated_form_wins_and_a_wrong_guess_says_so():
    with pytest.raises(TypeError, match='Set `forward_form = "general"`'):
        results(HandsOverLate)
    stated = type("Stated", (HandsOverLate,), {"forward_form": "general"})
    torch.testing.assert_close(results(stated), results(Plain), rtol=0, atol=0)
    wrong = type("Wrong", (Plain,), {"setup": HANDOVERS["setup"], "setup_form": "direct"})
    with pytest.raises(TypeError, match='Set `setup_form = "general"`'):
        build(wrong)


def test_a_stated_form_is_not_tried_out():
    calls = []

    class Port(Plain):
        setup_form = "general"

        def setup(self):
            calls.append(self)
            self.run_init()

    assert [build(Port)] == calls


@pytest.mark.parametrize("members", [{"setup_form": "old"}, {"forward_form": "direct"}])
def test_a_form_that_cannot_be_is_refused(members):
    with pytest.raises(TypeError, match='must be "general", or "direct" in a class that has'):
        build(type("Port", (Plain,), members))


def test_a_delegation_to_nothing_names_what_is_missing():
    module = build(type("Port", (PortedModule,), {k: HANDOVERS[k] for k in ("setup", "_forward")}))
    with pytest.raises(NotImplementedError, match="Port does not define `forward`"):
        module.forward_inference({"obs": torch.zeros(1, 4)})
