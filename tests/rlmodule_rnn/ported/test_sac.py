"""The old SAC's model, loss and checkpoints, held to the real old stack."""

import numpy as np
import pytest
import torch
import tree
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.algorithms.sac.sac_torch_policy import SACTorchPolicy
from ray.rllib.models import ModelCatalog
from ray.rllib.policy.sample_batch import SampleBatch

from rlmodule_rnn import Agent, resume
from rlmodule_rnn.upgrade import upgrade_config
from tests.support.built_on_rllib import LEGACY, legacy, ported
from tests.support.cli import migrate, run, write
from tests.support.old_stack import running

pytestmark = pytest.mark.usefixtures("local_ray")

SMALL = {"fcnet_hiddens": [6], "custom_model": None}
RATES = {"actor_learning_rate": 0.01, "critic_learning_rate": 0.02, "entropy_learning_rate": 0.03}


def settings(parts, env, kind):
    given = {"env": env, "policy_model_config": SMALL, "q_model_config": SMALL, "gamma": 0.8}
    given |= {"train_batch_size": 16}
    given |= {"optimization": RATES, "initial_alpha": 0.5, "_deterministic_loss": True}
    given |= {"num_steps_sampled_before_learning_starts": 8, "min_time_s_per_iteration": 0}
    given |= {"min_sample_timesteps_per_iteration": 16, "twin_q": kind != "one critic"}
    if kind == "subclass":
        given["model"] = {"custom_model": parts.Scaled}
    if kind == "networks":
        given["q_model_config"] = {"custom_model": parts.Small}
    return given


def old_config(*arguments):
    config = SACConfig().api_stack(False, False)
    config.replay_buffer_config = {"type": "MultiAgentReplayBuffer", "capacity": 100}
    config.exploration_config = {"type": "StochasticSampling"}
    return config.update_from_dict(settings(legacy(), *arguments))


@pytest.mark.parametrize(
    ("env", "kind"),
    [("Pendulum-v1", "subclass"), ("Pendulum-v1", "one critic"), ("CartPole-v1", "networks")],
)
def test_two_updates_give_the_old_weights(env, kind):
    config = upgrade_config(settings(ported(), env, kind), "SAC", written_for="2.9")
    with running(config.build_algo()) as new:
        learner = new.learner_group._learner
        module = learner.module["default_policy"]
        obs_space, action_space = module.observation_space, module.action_space
        old = SACTorchPolicy(obs_space, action_space, old_config(env, kind).to_dict())
        module.load_state_dict(start := {k: x.clone() for k, x in old.model.state_dict().items()})
        old.target_model.load_state_dict(start)  # The old one began at random.
        random = np.random.default_rng(0)
        obs, following = random.normal(size=(2, 16, *obs_space.shape)).astype(np.float32)
        actions = random.integers(2, size=16) if action_space.shape == () else obs[:, :1] / 4
        steps = {"obs": obs, "new_obs": following, "actions": actions, "rewards": obs[:, 1]}
        steps |= {
            "terminateds": obs[:, 2] > 0,
            "weights": abs(obs[:, 0]),
            "n_step": np.ones(16, "f"),
        }
        for _ in range(2):
            old.learn_on_batch(SampleBatch(steps))
            learner._update({"default_policy": tree.map_structure(torch.as_tensor, steps)})
        assert not torch.equal(module.log_alpha, start["log_alpha"])
        torch.testing.assert_close(
            module.state_dict(), old.model.state_dict(), atol=1e-4, rtol=1e-3
        )
        learner.metrics.reduce()
        assert "alpha_value" in new.train()["info"]["learner"]["default_policy"]["learner_stats"]


def test_an_old_checkpoint_acts_and_trains_on(project):
    ModelCatalog.register_custom_model("small", legacy().Small)
    config = old_config("Pendulum-v1", "").training(q_model_config={"custom_model": "small"})
    obs = np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    with running(config.build_algo()) as old:
        old.train()
        old.save(str(project / "old"))
        expected = [old.compute_single_action(x, explore=False) for x in obs]
    registered = "\nModelCatalog.register_custom_model('small', Small)\n"
    write(project, {"sac_models.py": LEGACY.read_text() + registered})
    migrate("sac_models.py")
    result = run("checkpoint", "old", "new")
    assert (result.status, "SACTorchModel" in result.out, "weights, optimizer" in result.out) == (
        0,
        True,
        True,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(project)
        agent = Agent.from_checkpoint("new")
        np.testing.assert_allclose([agent.act(x) for x in obs], expected, atol=1e-5)
        with running(resume(SACConfig().environment("Pendulum-v1"), "new")) as resumed:
            np.testing.assert_allclose(Agent(resumed).act(obs[0]), expected[0], atol=1e-5)
    given = settings(ported(), "Pendulum-v1", "networks")
    with running(upgrade_config(given, "SAC", written_for="2.9").build_algo()) as new:
        new.restore("old")
        found = [new.compute_single_action(x, explore=False) for x in obs]
        np.testing.assert_allclose(found, expected, atol=1e-5)
        new.train()


def test_a_model_without_critics_is_refused():
    with pytest.raises(ValueError, match="Name it as the `custom_model` in `policy_model_config`"):
        upgrade_config({"model": {"custom_model": ported().Whole}}, "SAC")
