"""DQN and SAC train in every set-up that `configure` accepts."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, MultiBinary, MultiDiscrete
from ray import cloudpickle as pickle
from ray.rllib.algorithms.cql import CQLConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.dqn.torch.dqn_torch_learner import DQNTorchLearner
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.utils.minibatch_utils import ShardEpisodesIterator

from rlmodule_rnn import (
    Agent,
    _ray,
    configure,
    recurrent_q_spec,
    recurrent_sac_spec,
    recurrent_spec,
)
from rlmodule_rnn.cores import CORES
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.off_policy.replay import SequenceEpisodeReplayBuffer
from tests.support.cli import slow
from tests.support.fast import MASKED, NESTED
from tests.support.off_policy import (
    FROM_TWO,
    PAST,
    POLICY,
    WIDE,
    Bench,
    config_for,
    needs_ray,
)
from tests.support.rl import BOX, THREE, ManyAgents, NoiseEnv, built, on_learners, weights_of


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
@pytest.mark.parametrize("core", [*slow("gru"), *(core for core in CORES if core != "gru")])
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
    for_many(config, order="round")
    if not _ray.JOINS_CHUNKS_WITH_TURNS:
        with pytest.raises(ValueError, match="complete_episodes"):
            configure(config)
        config.env_runners(batch_mode="complete_episodes")
    trains(configure(configure(config))).stop()


@needs_ray
@pytest.mark.parametrize(
    ("algorithm", "order"), [("DQN", "together"), ("DQN", "late"), ("SAC", "round")]
)
def test_many_agents_replay_their_own_sequences(algorithm, order):
    config = for_many(config_for(algorithm, **PAST), order=order)
    if not _ray.JOINS_CHUNKS_WITH_TURNS:
        config.env_runners(batch_mode="complete_episodes")
    algo = configure(config).build_algo()
    (learner,) = on_learners(algo, lambda learner: learner)
    for _ in range(12):
        algo.local_replay_buffer.add(algo.env_runner.sample())
    algo.stop()
    drawn = algo.local_replay_buffer.sample(100, batch_length_T=5, lookback=1, sample_episodes=True)
    assert any(sequence.t_started for sequence in drawn)
    expected = [x.get_extra_model_outputs("state_out", -1)["memory"] for x in drawn if len(x) == 5]
    batch = learner._learner_connector(
        rl_module=learner.module, batch={}, episodes=drawn, shared_data={}
    )["shared"]
    found = learner.module["shared"]._forward({k: batch[k] for k in ("obs", "state_in", HISTORY)})
    assert len(expected) > 5
    is_full = batch["seq_lens"] == 5
    np.testing.assert_allclose(found["state_out"]["memory"][is_full].detach(), expected, atol=1e-5)
    trains(config).stop()


class Listening(DQNTorchLearner):
    def compute_loss_for_module(self, *, batch, **kwargs):
        self.shape = tuple(batch["loss_mask"].shape)
        return super().compute_loss_for_module(batch=batch, **kwargs)


@needs_ray
def test_the_length_reaches_the_buffer_and_a_users_learner_runs():
    config = config_for("DQN", training={"adam_epsilon": 1e-3}).learners(learner_class=Listening)
    config.rl_module(model_config={"num_layers": 2})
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
