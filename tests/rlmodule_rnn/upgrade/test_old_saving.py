"""`save`, `restore` and `from_checkpoint`, with checkpoints of either stack."""

import os
import pickle

import numpy as np
import pytest

from rlmodule_rnn import Agent
from rlmodule_rnn.upgrade import PPO, Algorithm, Policy
from tests.support.cli import snapshot
from tests.support.old_stack import Pair, new, old, own_policies, running

pytestmark = pytest.mark.usefixtures("local_ray")
OBS = np.array([1, 2], np.float32)
FILTER = {"observation_filter": "MeanStdFilter"}


def logits(algo, **kwargs):
    return algo.compute_single_action(OBS, full_fetch=True, **kwargs)[2]["action_dist_inputs"]


@pytest.mark.parametrize(
    ("version", "place"),
    [("1.13", "checkpoint_000001/checkpoint-1"), ("2.2", "checkpoint_000001"), ("2.9", "")],
)
def test_save_writes_and_returns_what_that_ray_did(version, place, project):
    with new(written_for=version, **FILTER) as algo:
        algo.train()
        saved, expected = algo.save("out"), logits(algo)
        assert os.path.samefile(saved, project / "out" / place)
        assert pickle.loads(pickle.dumps(saved)).checkpoint.path == saved.checkpoint.path
        for given in (saved, saved.checkpoint, os.path.join("out", place)):
            algo.train()
            assert not np.allclose(logits(algo), expected)
            algo.restore(given)
            np.testing.assert_allclose(logits(algo), expected)
            assert algo.iteration == 1
    with running(PPO.from_checkpoint(saved)) as algo:
        np.testing.assert_allclose(logits(algo), expected)
        result = algo.train()
        assert (result["timesteps_total"], result["timesteps_this_iter"]) == (48, 24)
    assert Agent.from_checkpoint(saved.checkpoint.path)


@pytest.mark.parametrize("changes", [{}, FILTER, {"env": Pair, **own_policies()}])
def test_old_checkpoint_is_restored_and_left_alone(changes, project):
    name = "b" if "policies" in changes else "default_policy"
    with old(**changes) as algo:
        algo.train()
        path = algo.save(str(project / "old")).checkpoint.path
        policy = algo.get_policy(name)
        expected = policy.compute_single_action(OBS)[2]["action_dist_inputs"]
    before = snapshot(project)

    def check(policy):
        found = policy.compute_single_action(OBS)[2]["action_dist_inputs"]
        np.testing.assert_allclose(found, expected, atol=1e-6)

    with new(**changes) as algo:
        algo.restore(path)
        check(algo.get_policy(name))
        result = algo.train()
        assert (result["training_iteration"], result["timesteps_total"]) == (2, 48)
    with running(Algorithm.from_checkpoint(path)) as algo:
        check(algo.get_policy(name))
        assert algo.config.train_batch_size == 24
    check(Policy.from_checkpoint(path)[name])
    check(Policy.from_checkpoint(f"{path}/policies/{name}"))
    assert snapshot(project) == before


def test_some_policies_of_a_new_checkpoint(project):
    with new(env=Pair, **own_policies()) as algo:
        algo.train()
        saved, expected = algo.save("out"), logits(algo, policy_id="b")
    arguments = {"policy_ids": ["b"], "policy_mapping_fn": lambda *_, **__: "b"}
    with running(Algorithm.from_checkpoint(saved, **arguments)) as algo:
        np.testing.assert_allclose(logits(algo, policy_id="b"), expected)
        assert algo.train()["policy_reward_mean"].keys() == {"b"}
    alone = Policy.from_checkpoint(os.path.join(saved, "policies", "b"))
    np.testing.assert_allclose(alone.compute_single_action(OBS)[2]["action_dist_inputs"], expected)


def test_checkpoint_that_does_not_fit_is_refused(project):
    with old(**FILTER) as algo:
        algo.train()
        path = algo.save(str(project / "old")).checkpoint.path
    with new() as algo:
        with pytest.raises(Exception, match="observation_filter"):
            algo.restore(path)
        with pytest.raises(FileNotFoundError, match="no checkpoint"):
            algo.restore("absent")
    wider = new(model={"fcnet_hiddens": [9]}, **FILTER)
    with wider as algo, pytest.raises(Exception, match="_hidden_layers"):
        algo.restore(path)
