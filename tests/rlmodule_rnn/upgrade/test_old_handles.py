"""Policies and workers as handles: scripted opponents, leagues and `foreach_*`."""

import numpy as np
import pytest
from ray.rllib.algorithms import ppo

from rlmodule_rnn import Agent
from rlmodule_rnn.upgrade import (
    PPO,
    Algorithm,
    DefaultCallbacks,
    Policy,
    RandomPolicy,
    upgrade_config,
)
from tests.support.cli import slow
from tests.support.old_stack import OBS, Pair, new, own_policies, running, settings

pytestmark = pytest.mark.usefixtures("local_ray")


class Counting(Policy):
    """Acts by its own state and setting."""

    def get_initial_state(self):
        return [np.zeros(1, np.float32)]

    def compute_actions(self, obs_batch, state_batches=None, prev_action_batch=None, **kwargs):
        steps = state_batches[0]
        assert (steps[:, 0] == obs_batch[:, 0]).all()
        return [(int(x[0]) + self.config["shift"]) % 3 for x in steps], [steps + 1], {}

    def learn_on_batch(self, samples):
        return {}


class Watched(Pair):
    def step(self, actions):
        assert actions.get("b", (self.t + 1) % 3) == (self.t + 1) % 3
        return super().step(actions)


def against(cls, **own):
    return own_policies(policies={"a": (None, None, None, {}), "b": (cls, None, None, own)})


def equal(first, second):
    return all(np.array_equal(first[key], second[key]) for key in first | second)


@pytest.mark.parametrize("changes", [{}, {"model": {"use_lstm": True}}])
def test_scripted_policy_acts_and_is_restored(changes, tmp_path):
    with new(env=Watched, **against(Counting, shift=1), **changes) as algo:
        assert algo.train()["info"]["learner"].keys() == {"a"}
        assert algo.compute_single_action([0, 0], [np.zeros(1)], policy_id="b")[0] == 1
        path = algo.save(tmp_path)
    with running(Algorithm.from_checkpoint(path)) as algo:
        assert algo.train()["training_iteration"] == 2
    assert Agent.from_checkpoint(path, policy="a").act(np.zeros(2)) in range(3)


def test_policy_that_learns_by_itself_is_refused():
    class Tabular(RandomPolicy):
        def learn_on_batch(self, samples):
            self.table = samples["rewards"].sum()

    with pytest.raises(ValueError, match=r"Tabular.learn_on_batch"):
        upgrade_config(settings(**against(Tabular)), "PPO")


@pytest.mark.parametrize(
    "changes", [{}, *slow({"num_env_runners": 1}), {"observation_filter": "MeanStdFilter"}]
)
def test_self_play_league(changes, tmp_path):
    class League(DefaultCallbacks):
        def on_train_result(self, *, algorithm, result, **kwargs):
            name = f"a_{algorithm.iteration}"
            added = algorithm.add_policy(
                name,
                type(algorithm.get_policy("a")),
                policy_mapping_fn=lambda agent, *_, **__: name if agent == "b" else "a",
            )
            added.set_state(algorithm.get_policy("a").get_state())
            algorithm.workers.sync_weights()
            result["weights"] = [algorithm.get_policy("a").get_weights()]

    arguments = {"env": Pair, "policies_to_train": ["a"], **against(RandomPolicy), **changes}
    with new(callbacks=League, **arguments) as algo:
        first, second = algo.train(), algo.train()
        assert "a_1" in second["policy_reward_mean"]
        for weights in algo.workers.foreach_worker(lambda worker: worker.get_weights()):
            assert equal(weights["a_1"], first["weights"][0])
            assert equal(weights["a_2"], weights["a"])
            assert not equal(weights["a_1"], weights["a"])
        path = algo.save(tmp_path)
    with new(**arguments) as algo:
        algo.restore(path)
        assert equal(algo.get_policy("a_1").get_weights(), first["weights"][0])
        algo.add_policy("noise", RandomPolicy)
        algo.remove_policy(
            "a_1", policy_mapping_fn=lambda agent, *_, **__: "noise" if agent == "b" else "a"
        )
        assert algo.get_policy("a_1") is None
        assert algo.train()["policy_reward_mean"].keys() == {"a", "noise"}


def test_weights_set_on_a_policy_are_trained_from():
    with new(env=Pair, lr=0.0, **own_policies()) as algo:
        weights = algo.get_policy("a").get_weights()
        algo.get_policy("b").set_weights(weights)
        algo.train()
        assert equal(algo.get_weights(["b"])["b"], weights)
        with pytest.raises(AttributeError, match=r"cur_lr.*schedule"):
            algo.get_policy("a").cur_lr = 1.0


def test_each_policy_has_its_own_discount():
    def value_loss(**own):
        with new(env=Pair, seed=1, vf_clip_param=1e9, **against(None, **own)) as algo:
            stats = algo.train()["info"]["learner"]
            return [stats[name]["learner_stats"]["vf_loss"] for name in "ab"]

    plain, short = value_loss(), value_loss(gamma=0.0)
    assert short[0] == pytest.approx(plain[0], rel=1e-3)
    assert short[1] < plain[1] / 2


def test_config_of_a_built_algorithm_has_the_old_names():
    with running(PPO(settings(model={"lstm_cell_size": 7}))) as algo:
        for config in (algo.config, algo.get_policy().config, algo.get_config()):
            assert config["model"]["lstm_cell_size"] == 7
            assert (config["num_workers"], config.sgd_minibatch_size) == (0, 12)
        assert algo.get_policy().observation_space == OBS


def test_rllibs_own_class_refuses_settings_that_it_would_ignore():
    with pytest.raises(ValueError, match=r"horizon.*upgrade_algorithm"):
        ppo.PPO(upgrade_config(settings(horizon=3), "PPO"))
