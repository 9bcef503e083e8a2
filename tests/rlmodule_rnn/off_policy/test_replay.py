"""Which steps the replay buffers hand out, and with what state and return."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode

from rlmodule_rnn.off_policy.replay import MENDED, SequenceEpisodeReplayBuffer
from tests.support.off_policy import POLICY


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
