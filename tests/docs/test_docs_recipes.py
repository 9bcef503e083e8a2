"""Each recipe trains, and does what its page promises."""

import importlib

import numpy as np
import pytest
import torch
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from recipes import __main__ as command
from recipes import autoregressive, beta, repeated

from rlmodule_rnn import Agent, configure
from tests.support.rl import _Audited, audit_of, weights_of

pytestmark = pytest.mark.usefixtures("local_ray")


class Keeping(_Audited):
    def compute_loss_for_module(self, *, batch, **kwargs):
        self.batch = batch
        return super().compute_loss_for_module(batch=batch, **kwargs)


def trained(name, iterations=1):
    """With episodes that are cut and padded. Holds what must be true of every recipe."""
    config = importlib.import_module(f"recipes.{name}").make_config()
    config.learners(learner_class=type("Audited", (Keeping, config.learner_class), {}))
    config.env_runners(num_env_runners=0, num_envs_per_env_runner=3).debugging(seed=0)
    config.training(train_batch_size=69, minibatch_size=69, num_epochs=1, lr=1e-2)
    algo = configure(config).build_algo()
    before = weights_of(algo).copy()
    results = [algo.train() for _ in range(iterations)]
    audit = audit_of(algo)
    assert np.isfinite(audit).all()
    assert audit[0, 0] < 1e-5, "the learner's log-probabilities are not the rollout's"
    assert np.mean(weights_of(algo) != before) > 0.9
    learner, agent = algo.learner_group._learner, Agent(algo)
    algo.stop()
    return learner, agent, results


def test_extra_loss_trains_a_layer_that_nothing_else_reaches():
    learner, _, results = trained("custom_loss")
    assert learner.module["default_policy"].decoder.weight.grad.abs().max() > 0
    assert results[0]["learners"]["default_policy"]["reconstruction_error"] > 0


def test_central_critic_sees_the_partners_same_step_and_the_policy_does_not(caplog):
    learner, agent, _ = trained("central_critic")
    batch, module = learner.batch, learner.module["team"]
    real = batch[Columns.LOSS_MASK]

    def steps(obs, action):
        return zip(batch[obs][real].flatten().tolist(), batch[action][real].tolist(), strict=True)

    pairs = set(zip(steps("obs", "actions"), steps("partner_obs", "partner_action"), strict=True))
    mirrored = [(partner, own) in pairs for own, partner in pairs if own != partner]
    assert len(mirrored) == len(pairs)
    assert np.mean(mirrored) > 0.3  # A minibatch may hold one of two partners.
    assert "at a time" not in caplog.text

    other = {**batch, "partner_obs": -batch["partner_obs"]}
    assert (module.compute_values(batch) != module.compute_values(other))[real].all()
    assert agent.act(np.ones(1, np.float32), agent_id="left") in (0, 1)


def test_beta_stays_in_bounds():
    learner, agent, _ = trained("beta")
    assert learner.batch[Columns.ACTIONS].abs().max() < 1
    obs = np.ones(1, np.float32)
    assert agent.act(obs) == agent.act(obs) != agent.act(obs, explore=True)


@pytest.mark.parametrize(("cls", "width"), [(beta.Beta, 4), (autoregressive.Chained, 15)])
def test_distribution_agrees_with_its_own_samples(cls, width):
    torch.manual_seed(0)
    p, q = (cls.from_logits(torch.randn(width).expand(200, 100, -1)) for _ in range(2))
    x = p.sample()
    assert p.logp(x).shape == p.entropy().shape == p.kl(q).shape == (200, 100)
    assert float(-p.logp(x).mean()) == pytest.approx(float(p.entropy()[0, 0]), abs=0.03)
    assert float((p.logp(x) - q.logp(x)).mean()) == pytest.approx(float(p.kl(q)[0, 0]), abs=0.03)


def test_second_part_depends_on_the_first():
    learner, agent, _ = trained("autoregressive")
    table = learner.batch[Columns.ACTION_DIST_INPUTS][0, 0, 3:].view(3, 4).softmax(-1)
    assert (table[0] - table[1]).abs().max() > 1e-3
    assert agent.act(2) in autoregressive.Sum.action_space


def test_no_illegal_pair_has_any_probability():
    learner, _, _ = trained("dependent_masks", iterations=2)  # The env raises on one.
    batch = learner.batch
    real = batch[Columns.LOSS_MASK]
    pairs = autoregressive.Chained(batch[Columns.ACTION_DIST_INPUTS][real]).log_probs.exp()
    assert torch.equal(pairs > 0, batch[Columns.OBS]["legal"][real].flatten(1).bool())


def test_padded_list_is_what_the_old_stack_gave():
    from ray.rllib.models.modelv2 import restore_original_dimensions
    from ray.rllib.models.preprocessors import get_preprocessor

    trained("repeated")
    env = repeated.Padded(repeated.Votes())
    space = env.unwrapped.observation_space
    old = get_preprocessor(space)(space)
    module = RLModuleSpec(repeated.Pooling, env.observation_space, env.action_space).build()
    for seed in range(5):
        obs = {key: torch.tensor(x)[None] for key, x in env.reset(seed=seed)[0].items()}
        flat = torch.tensor(old.transform(env.unwrapped.votes)).float()[None]
        before = restore_original_dimensions(flat, old.observation_space, "torch")
        assert torch.equal(before.values, obs["items"])
        assert (before.lengths, before.max_len) == (obs["real"].sum(-1), obs["real"].shape[-1])
        noisy = {**obs, "items": obs["items"] + 9 * (1 - obs["real"][..., None])}
        first, second = (module.forward_inference({"obs": x}) for x in (obs, noisy))
        torch.testing.assert_close(first, second)


def test_command(capsys):
    command.main("repeated", 1)
    assert "iteration 1: return" in capsys.readouterr().out
