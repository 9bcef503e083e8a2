"""Skipping the padding changes no real step's output and no gradient."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rlmodule_rnn import configure, recurrent_spec
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.modules.packing import plan_packing
from tests.support.fast import NESTED, NESTED_ACTIONS
from tests.support.rl import batch_for, built, small_config, train_and_check, with_fast_learner


@settings(max_examples=10)
@given(
    lengths=st.lists(st.integers(1, 12), min_size=1, max_size=6),
    shared=st.booleans(),
    layers=st.integers(1, 2),
    scale=st.sampled_from([1, 10]),
)
def test_same_outputs_and_gradients(lengths, shared, layers, scale):
    torch.manual_seed(len(lengths))
    options = {"hidden_size": 128, "num_layers": layers, "vf_share_layers": shared}
    module = built(NESTED, NESTED_ACTIONS, core="lstm", **options)
    module.actor.core.rnn.bias_ih_l0.data *= scale
    lengths = torch.tensor(lengths + [2, 1, 3] * 3)
    batch = batch_for(module, len(lengths), 12)
    goes_on = (torch.arange(len(lengths)) % 3 == 1)[:, None]
    batch["state_in"] = map_leaves(lambda x: goes_on * torch.randn_like(x), batch["state_in"])
    real = torch.arange(12) < lengths[:, None]

    def results(batch):
        outputs = module.forward_train(batch)
        assert ("state_out" in outputs) != ("seq_lens" in batch), "It must have packed."
        logits, values = (
            outputs["action_dist_inputs"][real].clamp(min=-9),
            outputs["embeddings"][real],
        )
        gradients = torch.autograd.grad(
            (logits.sum(-1) + values).square().mean(), module.parameters()
        )
        return logits, values, module.compute_values(batch)[real], gradients

    packed = results(batch | {"seq_lens": lengths.float()})
    torch.testing.assert_close(packed, results(batch), rtol=1e-4, atol=1e-5)


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("algorithm", ["PPO", "IMPALA"])
def test_training_agrees_with_rollouts(algorithm):
    spec = recurrent_spec(core="lstm", hidden_size=128, max_seq_len=24, prev_action=True)
    train_and_check(with_fast_learner(configure(small_config(algorithm, spec))))


def test_packs_only_where_it_pays_and_may():
    assert plan_packing([12, 2, 9, 4], [True] * 4, 12).sources.shape == (2, 16)
    assert plan_packing([12, 12, 11, 9], [True] * 4, 12) is None
    assert plan_packing([12, 2, 9, 4], [False] * 4, 12) is None
