"""A rollout step in NumPy gives what torch gives."""

import copy

import numpy as np
import pytest
import torch
import tree
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.utils import prune

from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.cores import CORES
from rlmodule_rnn.layers.distributions import ActionDistribution
from tests.support.fast import MASKED, NESTED, NESTED_ACTIONS
from tests.support.rl import BOX, THREE, batch_for, built

SPACES = [
    (BOX, Box(-1, 1, (2,))),
    (MASKED, THREE),
    (NESTED, NESTED_ACTIONS),
    (Dict(action_mask=Box(0, 1, (5,), np.int8)), MultiDiscrete([2, 3])),
    (Tuple([Box(-1e4, 1e4, (300,)), Discrete(3, start=-1), MultiDiscrete([2, 2])]), THREE),
    (Tuple([MultiBinary(2), Box(0, 99, (2, 2), np.int64), Box(0, 1, (1,), bool)]), THREE),
]


def both_ways(module, batch):
    """Where gradients are recorded, torch does everything."""
    return module.forward_inference(batch), map_leaves(torch.detach, module._forward(batch))


@settings(max_examples=60)
@given(
    spaces=st.sampled_from(SPACES),
    core=st.sampled_from(["lstm", "gru", *CORES]),
    activation=st.sampled_from(["tanh", "relu", "gelu", "linear"]),
    size=st.sampled_from([(1, 4), (3, 8), (20, 64)]),
    layers=st.integers(1, 2),
    shared=st.booleans(),
)
def test_step(spaces, core, activation, size, layers, shared):
    rows, width = size
    torch.manual_seed(rows)
    spaces[0].seed(rows)
    options = {"hidden_size": width, "num_layers": layers, "vf_share_layers": shared}
    module = built(
        *spaces, core=core, fcnet_activation=activation, head_fcnet_hiddens=[5], **options
    )
    with torch.no_grad():
        for parameter in module.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
    batch = batch_for(module, rows, 1)
    batch["state_in"] = module._forward(batch_for(module, rows, 3)).get("state_out", {})
    batch = map_leaves(torch.detach, batch)
    if shared:
        batch["obs"] = map_leaves(lambda x: x[:, 0], batch["obs"])
    untouched = copy.deepcopy(batch)
    torch.testing.assert_close(*both_ways(module, batch), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(batch, untouched, rtol=0, atol=0)
    assert all(x.is_contiguous() for x in tree.flatten(module.forward_inference(batch)))


@pytest.mark.parametrize("free_log_std", [False, True])
def test_spreads_keep_their_places_and_limits(free_log_std):
    actions = Tuple([Box(-1, 1, (2,)), THREE, Box(-1, 1, (1,))])
    module = built(BOX, actions, core="gru", free_log_std=free_log_std)
    with torch.no_grad():
        spreads = module.pi.log_std if free_log_std else module.pi.layers[-1].bias
        spreads += torch.linspace(-90, 70, len(spreads))
    in_numpy, in_torch = both_ways(module, batch_for(module, 3, 1))
    torch.testing.assert_close(in_numpy, in_torch)
    assert (in_numpy["action_dist_inputs"].abs() == 20).any()


def test_the_step_calls_no_layer_of_torch(monkeypatch):
    module = built(MASKED, core="lstm")
    monkeypatch.delattr(torch.nn.Module, "__call__")
    assert module.forward_inference(batch_for(module, 2, 1))["action_dist_inputs"].shape == (
        2,
        1,
        3,
    )


def test_hooks_and_edits_of_any_layer_take_effect():
    module, called = built(MASKED, core="lstm"), []
    batch = batch_for(module, 2, 1)
    for name, layer in module.named_modules():
        if name and not name.startswith("vf") and not isinstance(layer, torch.nn.ModuleList):
            with layer.register_forward_hook(lambda layer, *_: called.append(layer)):
                outputs = module.forward_inference(batch)
            assert called.pop() is layer
            torch.testing.assert_close(outputs, module.forward_inference(batch))
    rnn, other = module.actor.core.rnn, built(MASKED, core="lstm")
    for edit in (
        lambda: module.load_state_dict(other.state_dict()),
        lambda: module.load_state_dict(built(MASKED, core="lstm").state_dict(), assign=True),
        lambda: setattr(rnn.weight_ih_l0, "data", torch.randn(32, 8)),
        lambda: module.share_memory().pi.layers[0].bias.data.add_(1),
        lambda: prune.l1_unstructured(module.pi.layers[0], "weight", 0.5),
        lambda: module.actor.encoder.dense.__setitem__(2, torch.nn.Softsign()),
        lambda: setattr(
            module.actor.encoder.dense[0],
            "forward",
            lambda x: x.repeat(1, 1, 2).reshape(*x.shape[:-1], 8),
        ),
    ):
        before = module.forward_inference(batch)
        edit()
        after, expected = both_ways(module, batch)
        torch.testing.assert_close(after, expected)
        assert not torch.equal(after["action_dist_inputs"], before["action_dist_inputs"])


def test_a_copy_steps_with_its_own_weights():
    module = built()
    batch = batch_for(module, 2, 1)
    before = module.forward_inference(batch)
    twin = copy.deepcopy(module)
    twin.load_state_dict(built().state_dict())
    torch.testing.assert_close(*both_ways(twin, batch))
    torch.testing.assert_close(module.forward_inference(batch), before)


@pytest.mark.filterwarnings("ignore")
def test_a_trace_sees_the_arithmetic():
    module = built(core="lstm").requires_grad_(False)
    batch = batch_for(module, 2, 1)

    def greedy(obs):
        logits = module.forward_inference(batch | {"obs": obs})["action_dist_inputs"]
        policy = module.action_dist_cls.from_logits(logits)
        return policy.logp(policy.to_deterministic().sample())

    for traced in (
        torch.jit.trace(greedy, batch["obs"], check_trace=False),
        make_fx(greedy)(batch["obs"]),
    ):
        torch.testing.assert_close(traced(-batch["obs"]), greedy(-batch["obs"]))


def test_a_state_with_too_few_rows_is_not_broadcast():
    module = built(core="gru")
    batch = batch_for(module, 3, 1) | {"state_in": batch_for(module, 1, 1)["state_in"]}
    with pytest.raises(RuntimeError, match="hidden"):
        module.forward_inference(batch)


LOGIT = st.floats(-30, 30, width=32) | st.sampled_from([-np.inf, -3.4e38, -1e9])


@given(
    logits=st.lists(st.lists(LOGIT, min_size=3, max_size=3), min_size=1, max_size=5),
    start=st.integers(-2, 2),
)
def test_one_choice_is_the_general_distribution(logits, start):
    logits = torch.tensor(logits)[:, None]
    results = []
    for space, x in [
        (Discrete(3, start=start), logits),
        (Discrete(3, start=start), logits.clone().requires_grad_()),
        (MultiDiscrete([3], start=[start]), logits),
    ]:
        distribution = ActionDistribution.for_space(space).from_logits(x)
        torch.manual_seed(0)
        drawn = distribution.sample()
        padding = torch.zeros_like(drawn)
        greedy = distribution.to_deterministic().sample()
        logps = [distribution.logp(action) for action in (drawn, padding, greedy)]
        results.append([drawn.reshape(-1, 1), *logps, distribution.entropy()])
    for result in results[:2]:
        torch.testing.assert_close(result, results[2])
