"""BC and MARWIL on recorded episodes."""

import msgpack
import msgpack_numpy
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from memory_tasks import CueAndMask, LateEcho, mean_return, record
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.marwil import MARWILConfig
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.offline.offline_prelearner import OfflinePreLearner
from ray.rllib.utils import unflatten_dict

from rlmodule_rnn import Agent, configure, recurrent_spec
from rlmodule_rnn._util.nests import map_leaves
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.offline.reading import _sequences
from tests.support.rl import BOX, NoiseEnv

POLICY = "default_policy"
SPACES = CueAndMask.observation_space, CueAndMask.action_space


def config_for(kind, folder="nowhere", **options):
    return (
        kind()
        .environment(observation_space=SPACES[0], action_space=SPACES[1])
        .rl_module(rl_module_spec=recurrent_spec(**{"hidden_size": 16, **options}))
        .offline_data(input_=str(folder), input_read_episodes=True)
        .offline_data(dataset_num_iters_per_learner=120, materialize_mapped_data=True)
        .training(train_batch_size_per_learner=32, lr=1e-2, gamma=0.9)
        .debugging(seed=0)
    )


def read(config, rows, spaces=SPACES):
    """The module, and the batch that RLlib's data workers would make for it."""
    spec = config.get_multi_rl_module_spec(spaces={POLICY: spaces})
    reader = (config.prelearner_class or OfflinePreLearner)(
        config=config, spaces=spaces, module_spec=spec, module_state=spec.build().get_state()
    )
    batch = unflatten_dict(reader({"item": rows}))[POLICY]
    return spec.build()[POLICY], map_leaves(torch.as_tensor, batch)


def unpacked(rows):
    states = (msgpack.unpackb(row, object_hook=msgpack_numpy.decode) for row in rows)
    return list(map(SingleAgentEpisode.from_state, states))


@pytest.mark.usefixtures("local_ray")
@pytest.mark.slow
def test_bc_clones_a_policy_with_memory(tmp_path):
    record(LateEcho(), tmp_path, episodes=40, share_of_best=1, seed=0)
    config = config_for(BCConfig, tmp_path, max_seq_len=12, prev_action=True)
    algo = configure(config).build_algo()
    algo.train()
    agent = Agent(algo)
    algo.stop()
    assert mean_return(agent, LateEcho(), episodes=10) > 0.95


@pytest.mark.parametrize("core", ["gru", "none"])
def test_marwil_gets_each_step_once_with_its_past_and_its_whole_return(core, tmp_path):
    rows = record(LateEcho(), tmp_path, episodes=3, share_of_best=0.5, seed=0)
    options = {"core": core, "max_seq_len": 7, "prev_action": True, "prev_reward": True}
    module, batch = read(configure(config_for(MARWILConfig, **options)), rows)
    assert module.forward_train(batch)["embeddings"].shape == batch["actions"].shape
    expected = []
    for episode in unpacked(rows):
        actions, rewards = episode.get_actions(), episode.get_rewards()
        for t, (action, cue) in enumerate(zip(actions, episode.get_observations(), strict=False)):
            to_come = sum(0.9**i * reward for i, reward in enumerate(rewards[t:]))
            past = (actions[t - 1], rewards[t - 1]) if t else (0, 0)
            expected.append((cue["cue"], action, *past, to_come))
    history = [batch[HISTORY][key][..., 0] for key in ("actions_0", "rewards")]
    columns = batch["obs"]["cue"], batch["actions"], *history, batch["value_targets"]
    found = torch.stack([x.float() for x in columns], -1)[batch["loss_mask"].bool()]
    np.testing.assert_allclose(sorted(found.tolist()), sorted(expected), atol=1e-5)


def played(spaces):
    env, episode = NoiseEnv({"spaces": spaces}), SingleAgentEpisode()
    episode.add_env_reset(env.reset(seed=0)[0])
    env.action_space.seed(0)
    while not episode.is_done:
        obs, reward, terminated, truncated, _ = env.step(action := env.action_space.sample())
        episode.add_env_step(obs, action, reward, terminated=terminated, truncated=truncated)
    return [msgpack.packb(episode.to_numpy().get_state(), default=msgpack_numpy.encode)]


@pytest.mark.filterwarnings("ignore:Recorded episodes")
@pytest.mark.parametrize("kind", [BCConfig, MARWILConfig])
@pytest.mark.parametrize(
    "spaces",
    [
        (Box(0, 255, (8, 8, 3), np.uint8), Box(-1, 1, (2, 2))),
        (Discrete(3, start=1), MultiDiscrete([2, 3])),
        (Dict(a=Dict(b=MultiBinary(2)), c=BOX), Dict(d=Discrete(2, start=1), e=BOX)),
    ],
)
def test_any_space_gives_a_loss(kind, spaces):
    config = configure(config_for(kind, max_seq_len=4, prev_action=True))
    config.environment(observation_space=spaces[0], action_space=spaces[1])
    _, batch = read(config, played(spaces), spaces)
    learner, batch = config.build_learner(spaces={POLICY: spaces}), {POLICY: batch}
    losses = learner.compute_losses(fwd_out=learner.module.forward_train(batch), batch=batch)
    assert 0 < abs(float(losses[POLICY].detach())) < 100


def test_a_tuple_is_refused():
    spaces = Tuple([BOX, BOX]), Discrete(2)
    config = configure(config_for(BCConfig))
    config.environment(observation_space=spaces[0], action_space=spaces[1])
    with pytest.raises(ValueError, match="Make it a Dict"):
        read(config, played(spaces), spaces)
    with pytest.raises(ValueError, match="Make it a Dict"):
        configure(config)


def test_an_episode_that_fits_is_one_sequence_from_the_initial_state(tmp_path, recwarn):
    rows = record(CueAndMask({"length": 6}), tmp_path, episodes=9, share_of_best=1, seed=0)
    config = config_for(MARWILConfig, max_seq_len=6)
    config.burnin_len = 3
    _, batch = read(configure(config), rows)
    assert batch["loss_mask"].shape == (9, 6)
    assert batch["loss_mask"].all()
    assert (batch["obs"]["cue"][:, 0] < 2).all()
    assert not batch["state_in"]["memory"].any()
    assert not [w for w in recwarn if "max_seq_len" in str(w.message)]


def test_longer_episodes_get_the_burn_in_and_a_warning(tmp_path):
    rows = record(LateEcho(), tmp_path, episodes=1, share_of_best=1, seed=0)
    config = config_for(BCConfig, max_seq_len=26)
    config.burnin_len = 25  # RLlib would compare it with the old stack's 20.
    configure(configure(config)).validate()
    with pytest.warns(UserWarning, match="as few as 25"):
        _, batch = read(config, rows)
    assert sorted(batch["loss_mask"].sum(1).tolist()) == [1, 1, 1, 1, 26]


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.integers(1, 9), st.integers(0, 8))
def test_each_step_is_trained_once_after_enough_of_its_past(lengths, length, burn_in):
    burn_in %= length
    episodes = [100 * i + np.arange(count) for i, count in enumerate(lengths)]
    sources, is_trained = _sequences(episodes, length, burn_in)
    np.testing.assert_array_equal(sources[is_trained], np.concatenate(episodes))
    for steps, flags in zip(sources, is_trained, strict=True):
        assert (np.diff(steps[steps >= 0]) == 1).all()
        assert steps[0] % 100 == 0 or flags.argmax() >= burn_in


@pytest.mark.parametrize(
    ("settings", "options", "words"),
    [
        ({"input_read_episodes": False}, {}, "output_write_episodes=True"),
        ({"input_read_episodes": False, "input_read_sample_batches": True}, {}, "SampleBatch"),
        ({"prelearner_use_recorded_module_states": True}, {}, "other weights"),
        ({"prelearner_buffer_class": dict}, {}, "whole episodes"),
        ({"burnin_len": 20}, {}, "raise `max_seq_len`"),
        ({"bc_logstd_coeff": 0.1}, {}, "crashes"),
        ({"beta": 1.0, "lambda_": 0.9}, {}, "never learns"),
        ({}, {"normalize_observations": True}, "rescale the data"),
    ],
)
def test_refusals(settings, options, words):
    config = config_for(BCConfig, **options)
    vars(config).update(settings)
    with pytest.raises(ValueError, match=words):
        configure(config)


def test_without_configure_training_stops_and_says_so(tmp_path):
    rows = record(CueAndMask(), tmp_path, episodes=4, share_of_best=1, seed=0)
    module, batch = read(config_for(BCConfig), rows)
    with pytest.raises(ValueError, match="configure"):
        module.forward_train(batch)
