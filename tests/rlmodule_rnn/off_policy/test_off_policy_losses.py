"""DQN's and SAC's targets, gradients and exploration, against references computed here."""

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete
from hypothesis import given
from hypothesis import strategies as st

from rlmodule_rnn import configure, recurrent_q_spec
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.layers.distributions import SquashedGaussian
from tests.support.cli import slow
from tests.support.fast import MASKED
from tests.support.off_policy import (
    FROM_TWO,
    PAST,
    POLICY,
    WIDE,
    Bench,
    config_for,
    needs_ray,
    row,
)
from tests.support.rl import BOX, THREE, built


def last(x, width):
    return x.detach().reshape(-1, width)[-1]


def legal_in(episode, t):
    mask = episode.get_observations(t)["action_mask"].astype(bool)
    return torch.as_tensor(mask if mask.any() else ~mask)


def huber(errors):
    return torch.nn.functional.huber_loss(torch.tensor(errors), torch.zeros(len(errors)))


@needs_ray
@pytest.mark.parametrize(
    ("options", "actions", "training"),
    [
        ({"core": "lstm", **PAST}, FROM_TWO, {"burn_in_len": 2}),
        ({"core": "attention"}, THREE, {"double_q": False, "dueling": False}),
        ({"core": "none", **PAST}, THREE, {"burn_in_len": 2}),
    ],
)
def test_dqn_targets(options, actions, training):
    bench = Bench(config_for("DQN", MASKED, actions, training, **options))
    online, target = bench.module, bench.move_target()
    loss, errors = bench.loss(bench.batch())[POLICY], []

    def q(network, episode, start, t):
        batch = bench.steps(episode, start, t)
        # With everything allowed, so that the module's own masking is not relied on.
        batch["obs"]["action_mask"] = torch.ones_like(batch["obs"]["action_mask"])
        return last(network.compute_q_values(batch)["qf_preds"], 3)

    burn_in = training.get("burn_in_len", 0) * online.is_stateful()
    for episode, start, t, discount in bench.transitions(burn_in):
        legal, later = legal_in(episode, t + 1), q(target, episode, start, t + 1)
        judge = q(online, episode, start, t + 1) if training.get("double_q", True) else later
        wanted = episode.get_rewards(t) + discount * later[legal][judge[legal].argmax()]
        taken = q(online, episode, start, t)[episode.get_actions(t) - actions.start]
        errors.append(float(taken - wanted))
    assert len(errors) > 30
    torch.testing.assert_close(loss.detach(), huber(errors), rtol=1e-4, atol=1e-6)


@needs_ray
@pytest.mark.parametrize("twin", [True, False])
def test_discrete_sac_targets(twin):
    training = {"twin_q": twin, "initial_alpha": 0.5}
    bench = Bench(config_for("SAC", MASKED, FROM_TWO, training, **PAST))
    online, target = bench.module, bench.move_target()
    bench.loss(bench.batch())
    errors, policy_losses, entropy_targets = [], [], []

    def at(critic, episode, start, t):
        batch, legal = bench.steps(episode, start, t), legal_in(episode, t)
        values = torch.stack([last(head(x), 3) for head, x in critic._critics(batch)])
        log_probs = last(online._forward(batch)["action_dist_inputs"], 3)[legal].log_softmax(0)
        soft_value = (log_probs.exp() * (values.amin(0)[legal] - 0.5 * log_probs)).sum()
        return values[0], float(soft_value)

    for episode, start, t, discount in bench.transitions():
        values, soft_value = at(online, episode, start, t)
        wanted = episode.get_rewards(t) + discount * at(target, episode, start, t + 1)[1]
        errors.append(float(values[episode.get_actions(t) - 2] - wanted))
        policy_losses.append(-soft_value)
        entropy_targets.append(0.3 * np.log(int(legal_in(episode, t).sum())))
    logged = bench.learner.metrics.peek(POLICY)
    assert float(logged["qf_loss"]) == pytest.approx(float(huber(errors)), rel=1e-4)
    assert float(logged["policy_loss"]) == pytest.approx(np.mean(policy_losses), rel=1e-4)
    assert float(logged["target_entropy"]) == pytest.approx(np.mean(entropy_targets), rel=1e-4)


@needs_ray
def test_continuous_sac_targets(monkeypatch):
    bench = Bench(config_for("SAC", BOX, WIDE, {"initial_alpha": 0.5}, **PAST))
    online, target = bench.module, bench.move_target()
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.full_like(x, 0.7))
    batch, errors, policy_losses = bench.batch(), [], []
    gradients = bench.gradients(batch)

    def at(critic, episode, start, t):
        steps = bench.steps(episode, start, t)
        mean, log_std = last(online._forward(steps)["action_dist_inputs"], 8).chunk(2)
        tanh, x = torch.distributions.TanhTransform(), mean + 0.7 * log_std.exp()
        normal = torch.distributions.Normal(mean, log_std.exp())
        logp = (normal.log_prob(x) - tanh.log_abs_det_jacobian(x, tanh(x))).sum()
        critics = [(head, last(features, 8)) for head, features in critic._critics(steps)]
        return critics[0], float(min(head(f, tanh(x)) for head, f in critics) - 0.5 * logp)

    with torch.no_grad():
        for episode, start, t, discount in bench.transitions():
            (head, features), soft_value = at(online, episode, start, t)
            wanted = episode.get_rewards(t) + discount * at(target, episode, start, t + 1)[1]
            errors.append(float(head(features, row(episode.get_actions(t)).ravel()) - wanted))
            policy_losses.append(-soft_value)
    logged = bench.learner.metrics.peek(POLICY)
    assert float(logged["qf_loss"]) == pytest.approx(float(huber(errors)), rel=1e-4)
    assert float(logged["policy_loss"]) == pytest.approx(np.mean(policy_losses), rel=1e-4)

    online.zero_grad()
    online.forward_train(batch[POLICY])["q_curr"].sum().backward()
    moved = {name.split(".")[0] for name, p in online.named_parameters() if p.grad is not None}
    assert moved == {"pi_encoder", "pi"}
    assert all(gradient.any() for gradient in gradients)


@needs_ray
@pytest.mark.parametrize(("algorithm", "actions"), [("DQN", THREE), ("SAC", THREE), ("SAC", WIDE)])
def test_padding_changes_no_gradient(algorithm, actions, monkeypatch):
    spaces = MASKED if actions is THREE else BOX, actions
    bench = Bench(config_for(algorithm, *spaces, max_seq_len=11, **PAST))
    monkeypatch.setattr(torch, "randn_like", lambda x: torch.full_like(x, 0.7))
    batch = bench.batch()[POLICY]
    is_real, expected = batch["loss_mask"], bench.gradients({POLICY: batch})
    assert not is_real.all()

    def spoiled(x):
        return torch.where(is_real.reshape(*is_real.shape, *[1] * (x.ndim - 2)), x, junk(x))

    def junk(x):
        return torch.full_like(x, np.nan if x.is_floating_point() else 1)

    for_each_step = [key for key in batch if "state" not in key and key != "seq_lens"]
    other = batch | {k: map_leaves(spoiled, batch[k]) for k in for_each_step if k != "loss_mask"}
    torch.testing.assert_close(bench.gradients({POLICY: other}), expected, rtol=0, atol=0)
    longer = batch | {
        key: map_leaves(lambda x: torch.cat([x, torch.zeros_like(x)], 1), batch[key])
        for key in for_each_step
    }
    torch.testing.assert_close(bench.gradients({POLICY: longer}), expected, rtol=1e-4, atol=1e-6)


@needs_ray
@pytest.mark.parametrize("fast", [True, *slow(False)])
@pytest.mark.parametrize("core", ["gru", "none"])
def test_exploration_is_uniform_over_the_legal_actions(core, fast):
    config = config_for("DQN", MASKED, FROM_TWO, {"epsilon": 1.0}, core=core)
    runner = configure(config, fast=fast).build_algo().env_runner
    picks = []
    for episode in runner.sample(num_timesteps=900):  # The env raises on an illegal action.
        masks = episode.get_observations()["action_mask"]
        for mask, action in zip(masks, episode.get_actions(), strict=False):
            if mask.sum() == 2:
                picks.append(action - 2 == mask.argmax())
    assert len(picks) > 300
    assert np.mean(picks) == pytest.approx(0.5, abs=0.08)


def test_epsilon_follows_its_schedule_for_each_env():
    torch.manual_seed(0)
    module = built(BOX, Discrete(1000), kind=recurrent_q_spec, core="none")
    module.model_config["epsilon"] = [[0, 1.0], [100, 0.2]]
    batch = {"obs": torch.zeros(2000, 4)}
    greedy = module.forward_inference(batch)["actions"]
    for given_time, epsilon in [({"t": 0}, 1.0), ({"t": 50}, 0.6), ({"t": 999}, 0.2), ({}, 0.2)]:
        actions = module.forward_exploration(batch, **given_time)["actions"]
        assert (actions != greedy).float().mean() == pytest.approx(epsilon, abs=0.04)


@given(st.lists(st.floats(-3, 3, width=32), min_size=4, max_size=4))
def test_squashed_gaussian_is_torchs(numbers):
    inputs = torch.tensor([numbers]) * torch.tensor([0.5, 0.5, 0.2, 0.2])
    normal = torch.distributions.Normal(inputs[:, :2], inputs[:, 2:].exp())
    theirs = torch.distributions.TransformedDistribution(
        normal, torch.distributions.TanhTransform()
    )
    ours, value = SquashedGaussian(inputs), torch.tensor([[0.3, -0.9]])
    torch.testing.assert_close(ours.logp(value), theirs.log_prob(value).sum(-1))
    torch.testing.assert_close(ours.mode(), inputs[:, :2].tanh())
    assert SquashedGaussian(100 * inputs).sample_with_logp()[1].isfinite().all()
