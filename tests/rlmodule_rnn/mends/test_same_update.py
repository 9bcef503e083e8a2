"""From the same weights and episodes, the old stack and ours make the same update."""

from unittest import mock

import numpy as np
import pytest
import torch
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.impala import IMPALAConfig, vtrace_torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import concat_samples
from ray.rllib.utils.sgd import standardized

from rlmodule_rnn import configure
from rlmodule_rnn.mends import impala
from rlmodule_rnn.upgrade import upgrade_config
from tests.support.old_stack import Walk, old, settings

pytestmark = pytest.mark.usefixtures("local_ray")

NAME, FRAGMENT = "default_policy", 4
CONFIGS = {"PPO": PPOConfig, "APPO": APPOConfig, "IMPALA": IMPALAConfig, "DQN": DQNConfig}


class Aligned(Walk):
    """Two episodes that terminate, and one that is truncated at the end of a fragment.

    The old V-trace took the next episode's value at a truncation anywhere else.
    """

    def step(self, action):
        self.t += 1
        kind = self.count % 3
        is_over = self.t == (6, 2, 8)[kind]
        reward = self.t / 4 - float(action)
        return self.see(), reward, is_over and kind < 2, is_over and kind == 2, {}


def episodes_in(fragments, state_keys):
    episodes = []
    for piece in (piece for one in fragments for piece in one.split_by_episode()):
        logits = torch.as_tensor(piece.get("action_dist_inputs", np.zeros((len(piece), 3), "f")))
        actions = torch.as_tensor(piece["actions"])
        logp = torch.distributions.Categorical(logits=logits).log_prob(actions)
        outputs = {"action_dist_inputs": list(logits.numpy()), "action_logp": list(logp.numpy())}
        lookback = int(piece["t"][0] > 0)
        columns = {
            "observations": [*piece["obs"], piece["new_obs"][-1]],
            "actions": list(piece["actions"]),
            "rewards": list(piece["rewards"]),
        }
        # Only its state is read of the step before a cut.
        columns, outputs = (
            {key: column[:lookback] + column for key, column in group.items()}
            for group in (columns, outputs)
        )
        if state_keys:
            parts = [
                [*piece[f"state_in_{i}"][:lookback], *piece[f"state_out_{i}"]]
                for i in range(len(state_keys))
            ]
            outputs["state_out"] = [
                dict(zip(state_keys, state, strict=True)) for state in zip(*parts, strict=True)
            ]
        episode = SingleAgentEpisode(
            **columns,
            extra_model_outputs=outputs,
            terminated=bool(piece["terminateds"][-1]),
            truncated=bool(piece["truncateds"][-1]),
            t_started=int(piece["t"][0]),
            len_lookback_buffer=lookback,
        )
        episodes.append(episode.to_numpy())
    return episodes


def learner_like(policy, algorithm, given, fast):
    config = configure(upgrade_config(settings(**given), algorithm), fast=fast)
    spaces = {NAME: (Aligned.observation_space, Aligned.action_space)}
    learner = config.learner_class(
        config=config, module_spec=config.get_multi_rl_module_spec(spaces=spaces)
    )
    learner.build()
    module = learner.module[NAME]
    assert module.load_state_dict(policy.model.state_dict(), strict=False).unexpected_keys == []
    if hasattr(policy, "target_model"):
        for _, target in module.get_target_network_pairs():
            target.load_state_dict(policy.target_model.state_dict(), strict=False)
    return learner


def our_gradient(learner, episodes, names):
    """And the train batch."""
    module = learner.module[NAME]
    batch = learner._learner_connector(
        rl_module=learner.module, batch={}, episodes=episodes, shared_data={}, metrics=None
    )
    batch = {NAME: dict(batch[NAME])}
    loss = learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    loss[NAME].backward()
    weights = dict(module.named_parameters())
    return flat(weights[name].grad for name in names), batch[NAME]


def old_gradient(policy, batch):
    gradients, _ = policy.compute_gradients(batch)
    names = [name for name, _ in policy.model.named_parameters()]
    used = {name: g for name, g in zip(names, gradients, strict=True) if g is not None}
    return flat(used.values()), list(used)


def flat(parts):
    return np.concatenate([np.ravel(torch.as_tensor(part).detach()) for part in parts])


def move(model, word, by):
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if word in name:
                weight += by * torch.randn_like(weight)


def assert_close(ours, theirs):
    assert np.abs(theirs).max() > 1e-3
    np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4 * np.abs(theirs).max())


def sampled(algo):
    fragments = [algo.env_runner.sample().as_multi_agent()[NAME] for _ in range(5)]
    last = [(one["terminateds"][-1], one["truncateds"][-1]) for one in fragments]
    assert set(last) == {(True, False), (False, True), (False, False)}
    return fragments


def recording(function, results):
    return lambda *args, **kwargs: results.append(function(*args, **kwargs)) or results[-1]


COMMON = {"env": Aligned, "rollout_fragment_length": FRAGMENT, "gamma": 0.9, "seed": 0}
COMMON |= {"grad_clip": None, "num_gpus": 0, "train_batch_size": 20, "minibatch_size": None}


@pytest.mark.parametrize("has_memory", [False, True], ids=["plain", "memory"])
@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
def test_actor_critics(algorithm, has_memory):
    model = {"use_lstm": has_memory, "max_seq_len": FRAGMENT, "vf_share_layers": has_memory}
    given = COMMON | {"model": model, "entropy_coeff": 0.1}
    given |= {"lambda": 0.8, "minibatch_size": 20} if algorithm == "PPO" else {}
    theirs, ours = [], []
    with old(CONFIGS[algorithm], **given) as algo:
        policy = algo.get_policy()
        move(policy.model, "value_branch", 1.0)
        fragments = sampled(algo)
        # So that the rollouts are off-policy.
        move(policy.model, "_logits", 0.3)
        if algorithm == "APPO":
            policy.target_model.load_state_dict(policy.model.state_dict())
            move(policy.model, "_logits", 0.3)
        learners = [learner_like(policy, algorithm, given, fast) for fast in (False, True)]
        batch = concat_samples([one.copy() for one in fragments])
        if algorithm == "PPO":
            batch["advantages"] = standardized(batch["advantages"])
            expected = batch["advantages"].copy(), batch["value_targets"].copy()
        spy = recording(vtrace_torch.from_importance_weights, theirs)
        with mock.patch.object(vtrace_torch, "from_importance_weights", spy):
            gradient, names = old_gradient(policy, batch)
    if algorithm != "PPO":
        lengths = torch.as_tensor(batch["seq_lens"] if has_memory else [FRAGMENT] * 5)
        is_real = torch.arange(FRAGMENT) < lengths[:, None]
        expected = [x.T[is_real].numpy() for x in (theirs[0].pg_advantages, theirs[0].vs)]

    for learner in learners:
        keys = list(learner.module[NAME].get_initial_state())
        with mock.patch.object(impala, "vtrace", recording(impala.vtrace, ours)):
            found, columns = our_gradient(learner, episodes_in(fragments, keys), names)
        if algorithm == "PPO":
            estimates = [
                columns[key][columns["loss_mask"]] for key in ("advantages", "value_targets")
            ]
        else:
            estimates = ours[-1].advantages, ours[-1].value_targets
        assert_close(estimates[0], expected[0])
        assert_close(estimates[1], expected[1])
        assert_close(found, gradient)


@pytest.mark.parametrize("double_q", [False, True])
def test_dqn(double_q):
    given = COMMON | {"double_q": double_q, "hiddens": [4], "minibatch_size": None}

    def with_old_buffer():
        return DQNConfig().training(replay_buffer_config={"type": "MultiAgentReplayBuffer"})

    # Its check of the buffer's type fails on the class that RLlib itself has put there.
    with mock.patch.object(DQNConfig, "validate"), old(with_old_buffer, **given) as algo:
        policy = algo.get_policy()
        fragments = sampled(algo)
        move(policy.model, "", 0.3)
        learner = learner_like(policy, "DQN", given, fast=True)
        batch = concat_samples([one.copy() for one in fragments])
        gradient, names = old_gradient(policy, batch)
        errors = policy.model.tower_stats["td_error"].detach().numpy()
    steps = [e[t : t + 1] for e in episodes_in(fragments, []) for t in range(len(e))]
    for number, step in enumerate(steps):
        step.id_ = str(number)
        for key in ("weights", "n_step"):
            step.extra_model_outputs[key] = type(step.rewards)([1.0])
    found, _ = our_gradient(learner, steps, names)
    assert_close(flat([learner.metrics.peek((NAME, "td_error"))]), np.abs(errors))
    assert_close(found, gradient)
