"""DQN and SAC on replayed sequences, against references computed here."""

import copy

import numpy as np
import pytest
import torch
from fast_support import MASKED, NESTED
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given
from hypothesis import strategies as st
from ray import cloudpickle as pickle
from ray.rllib.algorithms.cql import CQLConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.minibatch_utils import ShardEpisodesIterator
from rl_support import BOX, THREE, ManyAgents, NoiseEnv, built, on_learners, weights_of

from rlmodule_rnn import Agent, configure, recurrent_q_spec, recurrent_sac_spec, recurrent_spec
from rlmodule_rnn.connectors.history import HISTORY
from rlmodule_rnn.cores import CORES
from rlmodule_rnn.distributions import SquashedGaussian
from rlmodule_rnn.nests import map_leaves
from rlmodule_rnn.off_policy.replay import MENDED, SequenceEpisodeReplayBuffer

POLICY = "default_policy"
FROM_TWO = Discrete(3, start=2)
WIDE = Box(-2, 5, (2, 2))
PAST = {"prev_action": True, "prev_reward": True}
SMALL = {"hidden_size": 8, "max_seq_len": 5}
needs_ray = pytest.mark.usefixtures("local_ray")


def config_for(algorithm, obs_space=MASKED, action_space=THREE, training=None, **options):
    kind, spec = {"DQN": (DQNConfig, recurrent_q_spec), "SAC": (SACConfig, recurrent_sac_spec)}[algorithm]  # fmt: skip
    env_config = {"spaces": (obs_space, action_space)}
    return (
        kind()
        .environment(NoiseEnv, env_config=env_config, disable_env_checking=True)
        .env_runners(num_env_runners=0, num_envs_per_env_runner=3, rollout_fragment_length=7)
        .rl_module(rl_module_spec=spec(**SMALL | options))
        .training(train_batch_size_per_learner=40, num_steps_sampled_before_learning_starts=60)
        .training(gamma=0.9, **training or {})
        .reporting(min_sample_timesteps_per_iteration=100, min_time_s_per_iteration=0)
        .debugging(seed=0)
    )


class Bench:
    """An algorithm whose buffer is full and whose weights have not moved."""

    def __init__(self, config):
        self.algo = algo = configure(config).build_algo()
        (self.learner,) = on_learners(algo, lambda learner: learner)
        self.module = self.learner.module[POLICY]
        for _ in range(6):
            algo.local_replay_buffer.add(algo.env_runner.sample())
        self.stored = {episode.id_: episode for episode in algo.local_replay_buffer.episodes}
        algo.stop()

    def batch(self):
        config = self.algo.config
        self.sequences = self.algo.local_replay_buffer.sample(
            num_items=60,
            n_step=1,
            batch_length_T=config.model_config.get("max_seq_len", 0) * self.module.is_stateful(),
            lookback=int(self.module.is_stateful()),
            min_batch_length_T=getattr(config, "burn_in_len", 0),
            sample_episodes=True,
        )
        return self.batch_of(self.sequences)

    def batch_of(self, sequences):
        connector, episodes = self.learner._learner_connector, copy.deepcopy(sequences)
        return connector(rl_module=self.learner.module, batch={}, episodes=episodes, shared_data={})

    def loss(self, batch):
        torch.manual_seed(0)
        outputs = self.learner.module.forward_train(batch)
        return self.learner.compute_losses(fwd_out=outputs, batch=batch)

    def gradients(self, batch):
        return copy.deepcopy(list(self.learner.compute_gradients(self.loss(batch)).values()))

    def move_target(self):
        ((_, target),) = self.module.get_target_network_pairs()
        for weight in target.parameters():
            weight += 0.3 * torch.randn_like(weight)
        return target

    def transitions(self, burn_in=0):
        """For each step with a loss: a function that gives any network's batches up to it."""
        for sequence in self.sequences:
            episode, start = self.stored[sequence.id_], sequence.t_started
            for t in range(start + (burn_in if start else 0), start + len(sequence)):
                ends = episode.is_terminated and t + 1 == len(episode)
                yield episode, start, t, 0.9 * (not ends)

    def steps(self, episode, start, stop):
        """A batch of one row, made from the episode alone."""
        times = range(start, stop + 1)
        batch = {"obs": map_leaves(row, episode.get_observations(list(times)))}
        if self.module.history_length:
            actions, rewards = episode.get_actions(), episode.get_rewards()
            batch[HISTORY] = {
                "actions_0": row([[actions[t - 1] * (t > 0)] for t in times]),
                "rewards": row([[rewards[t - 1] * (t > 0)] for t in times]).float(),
            }
        if not self.module.is_stateful():
            return map_leaves(lambda x: x[:, -1], batch)
        state = episode.get_extra_model_outputs("state_out", start - 1) if start else None
        return batch | {"state_in": map_leaves(row, state or self.module.get_initial_state())}


def row(x):
    return torch.as_tensor(np.array(x))[None]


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
@pytest.mark.parametrize("fast", [True, False])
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


@given(
    lengths=st.lists(st.integers(1, 14), min_size=1, max_size=4),
    length=st.integers(1, 6),
    burn_in=st.integers(0, 5),
    first=st.sampled_from([0, 0, 3]),
)
def test_replay_trains_every_step_from_its_own_state(lengths, length, burn_in, first):
    burn_in, buffer = burn_in % length, SequenceEpisodeReplayBuffer(seed=0)
    for n, count in enumerate(lengths):
        steps = [100 * n + t for t in range(first + count + 1)]
        episode = SingleAgentEpisode(
            observations=steps,
            actions=steps[:-1],
            rewards=steps[:-1],
            extra_model_outputs={"state_out": steps[:-1]},
            terminated=True,
            len_lookback_buffer=0,
        )
        # A running episode whose beginning the buffer has dropped comes back without it.
        buffer.add(episode.slice(slice(first, None), len_lookback_buffer=1).to_numpy())
    trained = set()
    request = {"batch_length_T": length, "min_batch_length_T": burn_in, "n_step": 1}
    sequences = buffer.sample(25 * sum(lengths), sample_episodes=True, lookback=1, **request)
    for own in sequences:
        steps, weights = own.get_actions(), own.get_extra_model_outputs("weights")
        assert 0 < len(steps) <= length
        assert list(own.get_observations()) == list(range(steps[0], steps[-1] + 2))
        assert own.t_started == steps[0] % 100
        assert own.is_terminated == (own.t == first + lengths[steps[0] // 100])
        if own.t_started:
            state = own.get_extra_model_outputs("state_out", -1, neg_index_as_lookback=True)
            assert state == steps[0] - 1
        if len(own) > burn_in or not own.t_started:
            assert list(weights) == [t >= burn_in or not own.t_started for t in range(len(own))]
        trained.update(steps[weights > 0])
    assert len(trained) >= 0.9 * (sum(lengths) - len(lengths) * burn_in * bool(first))


def numbered(count, **kwargs):
    steps = list(np.arange(count + 1.0))
    return SingleAgentEpisode(
        observations=steps, actions=[0] * count, rewards=steps[1:], len_lookback_buffer=0, **kwargs
    )


def test_the_ends_of_a_long_episode_are_replayed_about_as_often_as_its_middle():
    buffer, counts = SequenceEpisodeReplayBuffer(seed=0), np.zeros(30)
    buffer.add(numbered(30, terminated=True).to_numpy())
    for own in buffer.sample(8000, batch_length_T=10, sample_episodes=True):
        counts[own.t_started : own.t] += 1
        own.set_rewards(new_data=-1.0, at_indices=0)  # As a user's connector may.
    assert 0.3 < counts.min() / counts.mean() < counts.max() / counts.mean() < 1.6
    assert buffer.episodes[0].get_rewards().min() == 1


@pytest.mark.parametrize("name", MENDED)
def test_n_step_returns_reach_the_last_action(name):
    buffer, found = MENDED[name](capacity=9, seed=0), set()
    for _ in range(4):  # The first ones are dropped again.
        episode = numbered(4, terminated=True)
        if name.startswith("MultiAgent"):
            episode = MultiAgentEpisode(agent_to_module_mapping_fn=lambda *_, **__: POLICY)
            episode.add_env_reset(observations={"a": 0.0})
            for t in (1.0, 2.0, 3.0, 4.0):
                ends = {"__all__": t == 4}
                episode.add_env_step({"a": t}, {"a": 0}, {"a": t}, terminateds=ends)
        buffer.add([episode.to_numpy()])
    for step in buffer.sample(60, n_step=3, gamma=0.5, beta=0.4, sample_episodes=True):
        count = step.get_extra_model_outputs("n_step", 0)
        found.add((*step.get_observations(), step.get_rewards(0), count, step.is_terminated))
    assert found == {
        (0, 3, 1 + 2 / 2 + 3 / 4, 3, False),
        (1, 4, 2 + 3 / 2 + 4 / 4, 3, True),
        (2, 4, 3 + 4 / 2, 2, True),
        (3, 4, 4, 1, True),
    }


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


def trains(config):
    algo = config.build_algo()
    before = weights_of(algo).copy()
    learners = algo.train()["learners"]
    after = weights_of(algo)
    losses = [own["total_loss"] for name, own in learners.items() if "total_loss" in own]
    assert losses
    assert np.abs(losses).max() < 100
    assert np.isfinite(after).all()
    assert np.abs(after - before).max() > 1e-5
    return algo


NESTED_AND_MASKED = Dict(action_mask=MultiBinary(3), rest=NESTED)


@needs_ray
@pytest.mark.parametrize("core", CORES)
@pytest.mark.parametrize(
    ("algorithm", "spaces"),
    [("DQN", (NESTED_AND_MASKED, FROM_TWO)), ("SAC", (MASKED, THREE)), ("SAC", (BOX, WIDE))],
    ids=["DQN", "discrete SAC", "continuous SAC"],
)
def test_trains_and_acts_as_its_runner_does(algorithm, spaces, core, tmp_path):
    is_full = core == "gru"
    options = {"normalize_observations": True, **PAST} if is_full else {}
    algo = trains(configure(config_for(algorithm, *spaces, core=core, **options)))
    algo.save_to_path(tmp_path)
    agent, env = Agent.from_checkpoint(tmp_path), NoiseEnv({"spaces": spaces})
    runner = algo.env_runner.env.unwrapped.envs[0].unwrapped
    seen, step, reset = [], runner.step, runner.reset
    runner.reset = lambda **kwargs: seen.append((None, reset(**kwargs))) or seen[-1][1]
    runner.step = lambda action: seen.append((action, step(action))) or seen[-1][1]
    algo.env_runner.sample(num_episodes=6, explore=False)
    assert len(seen) > 3
    for (before, result), (action, _) in zip(seen, seen[1:], strict=False):  # noqa: RUF007
        if before is None:
            agent.reset()
        if action is not None:
            chosen = agent.act(result[0], None if before is None else result[1])
            np.testing.assert_allclose(chosen, action, atol=1e-5)
    if is_full:
        agent.export_onnx(tmp_path / "policy.onnx")  # It compares the graph with torch.
        agent.reset()
        env.step(agent.act(env.reset(seed=0)[0], explore=True))
        restored = type(algo).from_checkpoint(tmp_path)
        np.testing.assert_array_equal(weights_of(restored), weights_of(algo))
        if algorithm == "SAC":
            alphas = [
                on_learners(x, lambda y: y.curr_log_alpha[POLICY].item()) for x in (algo, restored)
            ]
            assert alphas[0] == alphas[1] != [0]
        assert restored.train()["learners"][POLICY]["total_loss"] < 100
        restored.stop()
    algo.stop()


@needs_ray
@pytest.mark.parametrize(
    ("options", "training"),
    [
        ({"max_seq_len": 1}, {}),
        # No episode is longer than the burn-in.
        ({"max_seq_len": 20}, {"burn_in_len": 15}),
        ({"core": "none"}, {"n_step": 7}),
    ],
)
def test_dqn_trains_where_rllib_would_crash_or_hang(options, training):
    trains(configure(config_for("DQN", training=training, **options))).stop()


def for_many(config, **options):
    spec = MultiRLModuleSpec(rl_module_specs={"shared": config.rl_module_spec})
    config.environment(ManyAgents, env_config={"order": "together", **options})
    config.multi_agent(policies={"shared"}, policy_mapping_fn=lambda *_, **__: "shared")
    return config.rl_module(rl_module_spec=spec)


@needs_ray
@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_many_agents_train_with_masks(algorithm):
    config = config_for(algorithm, training={"n_step": 1 + (algorithm == "SAC")}, core="none")
    trains(configure(configure(for_many(config, order="round")))).stop()


class Listening(DQNTorchLearner):
    def compute_loss_for_module(self, *, batch, **kwargs):
        self.shape = tuple(batch["loss_mask"].shape)
        return super().compute_loss_for_module(batch=batch, **kwargs)


@needs_ray
def test_the_length_reaches_the_buffer_and_a_users_learner_runs():
    config = config_for("DQN", training={"adam_epsilon": 1e-3}).learners(learner_class=Listening)
    config.rl_module(model_config={"max_seq_len": 2, "num_layers": 2})
    once = dict(vars(configure(config)))
    assert vars(configure(config)) == once
    algo = trains(config)
    (learner,) = on_learners(algo, lambda learner: learner)
    algo.stop()
    assert learner.shape[1] == algo.config.model_config["max_seq_len"] == 5
    assert learner.module[POLICY].options.num_layers == 2
    assert learner.get_optimizer().param_groups[0]["eps"] == 1e-3


def test_only_a_module_with_memory_loses_prioritized_replay():
    for algorithm in ("DQN", "SAC"):
        plain = configure(config_for(algorithm, core="none")).replay_buffer_config
        assert plain["type"] == "PrioritizedEpisodeReplayBuffer"
        config = config_for(algorithm, training={"replay_buffer_config": {"capacity": 77}})
        buffer = configure(config).replay_buffer_config
        assert buffer["type"] is SequenceEpisodeReplayBuffer
        assert buffer["capacity"] == 77


@needs_ray
@pytest.mark.parametrize("algorithm", ["DQN", "SAC"])
def test_trains_from_the_dict_that_tune_hands_over(algorithm):
    config = configure(config_for(algorithm))
    algo = config.algo_class(config=pickle.loads(pickle.dumps(config.to_dict())))
    assert algo.train()["learners"][POLICY]["total_loss"] < 100
    assert type(algo.local_replay_buffer) is SequenceEpisodeReplayBuffer
    algo.stop()


@needs_ray
def test_two_learners_share_out_the_steps_that_count():
    bench = Bench(config_for("DQN", training={"burn_in_len": 2}, **PAST))

    def values(batch):
        counts = batch["loss_mask"] & (batch["weights"] > 0)
        return bench.module.forward_train(batch)["qf_preds"][counts].amax(-1).tolist()

    for _ in range(5):
        whole = values(bench.batch()[POLICY])
        shards = ShardEpisodesIterator(bench.sequences, 2, len_lookback_buffer=1)
        parts = [x for shard in shards for x in values(bench.batch_of(shard)[POLICY])]
        np.testing.assert_allclose(sorted(parts), sorted(whole), atol=1e-5)


def with_spec(config, spec):
    return config.rl_module(rl_module_spec=spec)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        (lambda: config_for("DQN", training={"n_step": 3}), "n_step=1"),
        (lambda: config_for("SAC", training={"n_step": 2}, core="none", **PAST), "n_step=1"),
        (lambda: config_for("DQN", training={"burn_in_len": 5}), "raise `max_seq_len`"),
        (lambda: config_for("DQN", training={"num_atoms": 51}), "num_atoms=1"),
        (lambda: config_for("DQN", training={"noisy": True}), "noisy=False"),
        (lambda: for_many(config_for("DQN")), "multi-agent replay"),
        (lambda: for_many(config_for("SAC", core="none")).learners(num_learners=2), "mix up"),
        (lambda: config_for("SAC", training={"target_entropy": -1}), "between 0 and 1.10"),
        (lambda: config_for("SAC", training={"target_entropy": 1.2}), "cannot be reached"),
        (lambda: config_for("SAC", BOX, WIDE).environment(normalize_actions=False), "rescales"),
        (lambda: config_for("DQN", training={"replay_buffer_config": {"type": "ReplayBuffer"}}), "EpisodeReplayBuffer"),
        (lambda: with_spec(DQNConfig(), recurrent_spec()), "Use `recurrent_q_spec`"),
        (lambda: with_spec(SACConfig(), recurrent_q_spec()), "Use `recurrent_sac_spec`"),
        (lambda: with_spec(PPOConfig(), recurrent_sac_spec()), "Use `recurrent_spec`"),
        (lambda: with_spec(CQLConfig(), recurrent_sac_spec()), "modules of its own"),
        (lambda: recurrent_q_spec(dueling=False), r"training\(dueling"),
        (lambda: recurrent_sac_spec(vf_share_layers=True), "apart"),
        (lambda: built(BOX, MultiDiscrete([2, 2]), kind=recurrent_q_spec), "Discrete action"),
        (lambda: built(BOX, Box(-np.inf, 1, (1,)), kind=recurrent_sac_spec), "finite bounds"),
        (lambda: built(BOX, WIDE, kind=recurrent_sac_spec, head_fcnet_hiddens=[]), "linear"),
    ],
)  # fmt: skip
def test_refusals(config, words):
    with pytest.raises(ValueError, match=words):
        configure(config())


@needs_ray
@pytest.mark.parametrize(
    "config",
    [
        lambda: config_for("DQN"),
        lambda: config_for("DQN", MASKED, FROM_TWO, core="none"),
        lambda: config_for("SAC", BOX, WIDE),
        lambda: config_for("SAC", core="none"),
    ],
)
def test_without_configure_training_stops_and_says_so(config):
    algo = config().build_algo()
    with pytest.raises(ValueError, match="configure"):
        algo.train()
    algo.stop()
