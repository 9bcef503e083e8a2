"""Skipping the padding changes no real step's output and no gradient."""

from unittest import mock

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmodule_rnn import configure, recurrent_spec
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.cores import GRU
from rlmodule_rnn.modules.trunk import Trunk
from tests.support.fast import NESTED, NESTED_ACTIONS
from tests.support.rl import batch_for, built, small_config, train_and_check, with_fast_learner


def counting_packed_runs():
    return mock.patch.object(Trunk, "run_packed", autospec=True, side_effect=Trunk.run_packed)


@settings(max_examples=16)
@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=6),
    core=st.sampled_from(["lstm", "gru"]),
    shared=st.booleans(),
    layers=st.integers(1, 2),
    scale=st.sampled_from([1, 10]),
)
def test_same_outputs_and_gradients(lengths, core, shared, layers, scale):
    torch.manual_seed(len(lengths))
    options = {"hidden_size": 8, "num_layers": layers, "vf_share_layers": shared}
    module = built(NESTED, NESTED_ACTIONS, core=core, **options)
    module.has_stock_loss = True
    module.actor.core.rnn.bias_ih_l0.data *= scale
    lengths = torch.tensor(lengths + [2, 1, 3] * 3)
    batch = batch_for(module, len(lengths), 12) | {"seq_lens": lengths.float()}
    goes_on = (torch.arange(len(lengths)) % 3 == 1)[:, None]
    batch["state_in"] = map_leaves(lambda x: goes_on * torch.randn_like(x), batch["state_in"])
    real = torch.arange(12) < lengths[:, None]

    def results():
        outputs = module.forward_train(batch)
        logits = outputs["action_dist_inputs"][real].clamp(min=-9)
        values = outputs["embeddings"][real]
        loss = (logits.sum(-1) + values).square().mean()
        gradients = torch.autograd.grad(loss, module.parameters())
        features = module.run_trunks(batch, "actor")[0][0][real]
        return logits, values, module.compute_values(batch)[real], features, gradients

    with counting_packed_runs() as runs:
        packed, count = results(), runs.call_count
        # A hook gets torch's own layers, on the padded batch.
        with torch.nn.modules.module.register_module_forward_hook(lambda *_: None):
            torch.testing.assert_close(packed, results(), rtol=1e-4, atol=1e-5)
        assert runs.call_count == count == 4 - shared


@given(rows=st.integers(1, 3), steps=st.integers(2, 6), layers=st.integers(1, 2))
def test_gru_has_torchs_gradients_of_both_orders(rows, steps, layers):
    torch.manual_seed(steps)
    core = GRU(3, 4, layers)
    x, h = torch.randn(rows, steps, 3), torch.randn(rows, layers, 4)
    inputs = [x.requires_grad_(), h.requires_grad_(), *core.parameters()]

    def results(y, last):
        loss = y.square().sum() + last.sin().sum()
        first = [torch.autograd.grad(loss, inputs, retain_graph=True) for _ in range(2)]
        graph = torch.autograd.grad(loss, inputs, create_graph=True)
        return y, last, first, torch.autograd.grad(sum(g.square().sum() for g in graph), inputs)

    (ours, state), (theirs, last) = core(x, {"h": h}), core.rnn(x, h.transpose(0, 1))
    torch.testing.assert_close(
        results(ours, state["h"]), results(theirs, last.transpose(0, 1)), rtol=1e-4, atol=1e-4
    )


@pytest.mark.parametrize("core", ["lstm", "gru"])
def test_a_loss_of_the_users_still_gets_the_new_state(core):
    module = built(core=core)
    batch = batch_for(module, 3, 6)
    short = module.forward_train(batch | {"seq_lens": torch.tensor([6, 1, 1])})["state_out"]
    whole = module.forward_train(batch)["state_out"]
    torch.testing.assert_close(short["memory"][0], whole["memory"][0])


@pytest.mark.parametrize(
    ("options", "lengths", "has_stock_loss", "packs"),
    [
        ({"core": "lstm"}, [8, 1, 1], True, True),
        ({"core": "lstm"}, [8, 1, 1], False, False),
        ({"core": "lstm", "hidden_size": 128}, [8, 1, 1], False, True),
        ({"core": "lstm"}, [8, 8, 7], True, False),
        ({"core": "gru"}, [8, 8, 7], False, True),
        ({"core": "gru"}, [8, 1, 0], True, False),
        ({"core": "gru"}, [9, 1, 1], True, False),
        ({"core": "gru"}, [8, 1], True, False),
        ({"core": "mingru"}, [8, 1, 1], True, False),
    ],
)
def test_it_packs_only_where_that_is_safe_and_pays(options, lengths, has_stock_loss, packs):
    module = built(**options)
    module.has_stock_loss = has_stock_loss
    with counting_packed_runs() as runs:
        module.forward_train(batch_for(module, 3, 8) | {"seq_lens": torch.tensor(lengths)})
    assert runs.called == packs


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA"])
def test_training_agrees_with_rollouts(algorithm):
    spec = recurrent_spec(core="lstm", hidden_size=128, max_seq_len=24, prev_action=True)
    with counting_packed_runs() as runs:
        train_and_check(with_fast_learner(configure(small_config(algorithm, spec))))
    assert runs.called
