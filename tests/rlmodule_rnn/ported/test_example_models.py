"""The equivalents of RLlib's example models, against the examples that Ray still has."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from ray.rllib.examples._old_api_stack.models import action_mask_model, parametric_actions_model

from rlmodule_rnn import ported
from tests.support.old_stack import ACTIONS, OBS, Walk, new, old

pytestmark = pytest.mark.usefixtures("local_ray")
MASK = spaces.Box(0, 1, (3,))


class Masked(Walk):
    observation_space = spaces.Dict(action_mask=MASK, observations=OBS)

    def see(self):
        return {"action_mask": np.float32([1, 0, 1]), "observations": super().see()}


class Parametric(Walk):
    rows, cart = spaces.Box(-9, 9, (3, 2)), spaces.Box(-9, 9, (4,))
    observation_space = spaces.Dict(action_mask=MASK, avail_actions=rows, cart=cart)

    def see(self):
        rows = np.float32([[1, 2], [3, 4], [-5, 6]])
        return {"action_mask": np.float32([1, 0, 1]), "avail_actions": rows, "cart": rows.flat[:4]}


@pytest.mark.parametrize(
    ("env", "theirs"),
    [
        (Masked, action_mask_model.TorchActionMaskModel),
        (Parametric, parametric_actions_model.TorchParametricActionsModel),
    ],
)
def test_same_weights_give_the_same_outputs(env, theirs):
    ours = getattr(ported, theirs.__name__)
    with old(env=env, model={"custom_model": theirs}) as before:
        before.train()
        weights, policy = before.get_weights(), before.get_policy()
        obs = spaces.flatten(env.observation_space, env().reset()[0])
        expected = policy.compute_single_action(obs)[2]
    with new(env=env, model={"custom_model": ours}) as after:
        assert after.get_weights()["default_policy"].keys() == weights["default_policy"].keys()
        after.set_weights(weights)
        found = after.get_policy().compute_single_action(obs)[2]
        for key in ("action_dist_inputs", "vf_preds"):
            np.testing.assert_allclose(found[key], expected[key], atol=1e-6)
        assert found["action_dist_inputs"][1] < -1e38
        assert np.isfinite(after.train()["learners"]["default_policy"]["total_loss"])


def test_rnn_model_is_a_dense_layer_and_an_lstm():
    options = {"fc_size": 5, "lstm_state_size": 6}
    with new(model={"custom_model": ported.TorchRNNModel, "custom_model_config": options}) as algo:
        algo.train()
        policy, obs = algo.get_policy(), torch.tensor([[1.0, 2.0], [3.0, 4.0]])
        model, state = policy.model, policy.get_initial_state()
        assert {key.partition(".")[0] for key in policy.get_weights()} == {
            *("fc1", "lstm", "action_branch", "value_branch")
        }
        for one in obs:
            _, state, extra = policy.compute_single_action(one, state)
        expected = model.action_branch(model.lstm(model.fc1(obs).relu())[0][-1])
        assert expected.shape == (ACTIONS.n,)
        np.testing.assert_allclose(extra["action_dist_inputs"], expected.detach(), atol=1e-6)
