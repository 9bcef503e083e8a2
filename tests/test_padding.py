"""Skipping the padding changes no real step's output and no gradient."""

import pytest
import torch
from fast_support import NESTED, NESTED_ACTIONS
from hypothesis import given, settings
from hypothesis import strategies as st
from rl_support import batch_for, built

from rlmodule_rnn.modules.padding import spans_for
from rlmodule_rnn.nests import map_leaves


@pytest.mark.parametrize("core", ["lstm", "gru"])
@settings(max_examples=12)
@given(lengths=st.lists(st.integers(1, 12), min_size=1, max_size=4), shared=st.booleans())
def test_same_outputs_and_gradients(core, lengths, shared):
    module = built(NESTED, NESTED_ACTIONS, core=core, num_layers=2, vf_share_layers=shared)
    for trunk in filter(None, (module.actor, module.critic)):
        trunk._weights = 10**9  # As in a wide core, where cuts pay.
    lengths = torch.tensor(lengths * 15)
    batch = batch_for(module, len(lengths), 12)
    batch["state_in"] = map_leaves(torch.randn_like, batch["state_in"])
    real = torch.arange(12) < lengths[:, None]

    def results(batch):
        outputs = module.forward_train(batch)
        logits, values = (
            outputs["action_dist_inputs"][real].clamp(min=-9),
            outputs["embeddings"][real],
        )
        gradients = torch.autograd.grad(
            (logits.sum(-1) + values).square().mean(), module.parameters()
        )
        whole = map_leaves(lambda x: x[lengths == 12], outputs["state_out"])
        return logits, values, module.compute_values(batch)[real], gradients, whole

    skipping = results(batch | {"seq_lens": lengths.float()})
    torch.testing.assert_close(skipping, results(batch), rtol=1e-4, atol=1e-5)


def test_cuts_only_where_they_pay():
    lengths = [4] * 20 + [24] * 5
    assert spans_for(lengths, 32, weights=500_000) == [(25, 0, 4), (5, 4, 24)]
    assert spans_for(lengths, 32, weights=5_000) == [(25, 0, 24)]
