"""`compute_single_action` and its relatives, held against RLlib's old stack with equal weights."""

from unittest import mock

import numpy as np
import pytest
import torch
import tree
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.algorithms.dqn import DQN, DQNConfig

from tests.support.old_stack import Walk, new, old

MEMORY = {"use_lstm": True, "lstm_use_prev_action": True, "lstm_use_prev_reward": True}
pytestmark = pytest.mark.usefixtures("local_ray")
OBS = np.array([1, 2], np.float32)


class Steering(Walk):
    action_space = spaces.Box(2, 6, (2,))


class Nested(Walk):
    observation_space = spaces.Dict(kind=spaces.Discrete(3), place=Walk.observation_space)
    action_space = spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 3, (1,))])

    def see(self):
        return {"kind": self.t % 3, "place": super().see()}


def assert_close(found, expected):
    tree.map_structure(
        lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected, check_types=False
    )


@pytest.fixture(scope="module")
def recurrent(local_ray):
    with old(model=MEMORY) as before, new(model=MEMORY) as after:
        after.set_weights(before.get_weights())
        yield before, after


@given(st.lists(st.tuples(st.floats(-9, 9, width=32), st.floats(-2, 2, width=32)), max_size=4))
def test_recurrent_policy_acts_as_it_did(recurrent, steps):
    before, after = (algo.get_policy() for algo in recurrent)
    assert_close(after.get_initial_state(), before.get_initial_state())
    state, action = after.get_initial_state(), 0
    for x, reward in steps:
        arguments = {"prev_action": action, "prev_reward": reward, "explore": False}
        expected = before.compute_single_action(OBS * x, state, **arguments)
        for actor in (after, recurrent[1]):
            action, state_out, extra = actor.compute_single_action(OBS * x, state, **arguments)
            assert_close((action, state_out), expected[:2])
            assert_close(extra, {key: expected[2][key] for key in extra})
        assert {"vf_preds", "action_dist_inputs", "action_logp"} <= extra.keys()
        state = state_out


def test_batches_on_a_policy(recurrent):
    obs, rewards, actions = np.stack([OBS, -OBS]), np.array([1, 2], np.float32), np.array([0, 2])
    state = [np.full((2, 4), x, np.float32) for x in (0.1, 0.2)]
    before, after = (
        algo.get_policy().compute_actions(obs, state, actions, rewards, explore=False)
        for algo in recurrent
    )
    assert_close((*after[:2], after[2]["vf_preds"]), (*before[:2], before[2]["vf_preds"]))
    inputs = {"obs": obs, "prev_actions": actions, "prev_rewards": rewards}
    inputs |= {"state_in_0": state[0], "state_in_1": state[1]}
    policy = recurrent[1].get_policy()
    assert_close(policy.compute_actions_from_input_dict(inputs, explore=False), after)


def test_missing_inputs_are_named(recurrent):
    algo = recurrent[1]
    with pytest.raises(ValueError, match="get_initial_state"):
        algo.compute_single_action(OBS, prev_action=0, prev_reward=0.0)
    with pytest.raises(ValueError, match="prev_reward="):
        algo.compute_single_action(OBS, algo.get_policy().get_initial_state(), prev_action=0)
    with pytest.raises(KeyError, match="no policy 'other'"):
        algo.compute_single_action(OBS, policy_id="other")


@pytest.mark.parametrize(
    "changes",
    [
        {"env": Steering},
        {"env": Steering, "normalize_actions": False, "clip_actions": True},
        {"env": Nested},
    ],
)
def test_algorithm_takes_and_gives_what_the_env_does(changes):
    obs = changes["env"]().reset()[0]
    with old(**changes) as before, new(**changes) as after:
        before.train()
        after.set_weights(before.get_weights())
        expected = before.compute_single_action(obs, explore=False)
        assert_close(after.compute_single_action(obs, explore=False), expected)
        assert_close(after.compute_action(obs, explore=False, full_fetch=True)[0], expected)
        assert_close(after.compute_actions({"x": obs}, explore=False), {"x": expected})
        drawn = [after.compute_single_action(obs) for _ in range(2)]
        assert all(map(changes["env"].action_space.contains, drawn)) != ("clip_actions" in changes)


def test_dqn_gives_its_q_values():
    changes = {"hiddens": [4], "minibatch_size": None, "num_epochs": 1}
    buffer = {"replay_buffer_config": {"type": "MultiAgentReplayBuffer"}}
    # The old stack's own code fails on its buffer in this Ray, and acting needs none.
    no_buffer = mock.patch.object(
        DQN, "_create_local_replay_buffer_if_necessary", return_value=None
    )
    with no_buffer, old(DQNConfig, **changes, **buffer) as before, new("DQN", **changes) as after:
        after.set_weights(before.get_weights())
        expected, found = (
            algo.get_policy().compute_single_action(OBS, explore=False) for algo in (before, after)
        )
    assert_close((found[0], found[2]["q_values"]), (expected[0], expected[2]["q_values"]))


@pytest.mark.parametrize("name", ["PPO", "APPO", "PG"])
def test_actions_follow_training(name):
    with new(name, lr=0.01, rollout_fragment_length=12, min_time_s_per_iteration=0) as algo:
        policy = algo.get_policy()
        first = policy.compute_single_action(OBS)[2]["action_dist_inputs"]
        for _ in range(50):
            algo.train()
            later = policy.compute_single_action(OBS)[2]["action_dist_inputs"]
            if not np.allclose(first, later):
                break
        assert not np.allclose(first, later)


def test_model_of_a_policy_is_the_one_that_learns():
    with new(lr=0.01) as algo:
        model = algo.get_policy().model
        logits, _ = model({"obs": torch.tensor(OBS)[None]})
        extra = algo.compute_single_action(OBS, full_fetch=True)[2]
        assert_close(logits[0].detach(), extra["action_dist_inputs"])
        assert_close(model.value_function()[0].detach(), extra["vf_preds"])
        frozen, free = (layer._model[0].bias for layer in (model._logits, model._hidden_layers[0]))
        frozen.requires_grad_(False).fill_(0.5)
        algo.train()
        weights = algo.learner_group.get_weights()["default_policy"]
        assert (weights["_logits._model.0.bias"] == 0.5).all()
        assert_close(free.detach(), weights["_hidden_layers.0._model.0.bias"])
        assert free.any()
