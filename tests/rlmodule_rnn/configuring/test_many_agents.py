"""Shared and separate policies, simultaneous and turn-based."""

import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rlmodule_rnn import configure, recurrent_spec
from tests.support.rl import (
    BOX,
    THREE,
    ManyAgents,
    many_agents_config,
    ported_spec,
    train_and_check,
)

pytestmark = pytest.mark.usefixtures("local_ray")

MASKED = Dict(action_mask=MultiBinary(3), observation=BOX)


def spec(**options):
    return recurrent_spec(hidden_size=8, max_seq_len=5, **options)


@pytest.mark.parametrize("order", ["together", "late", "round", "random"])
@pytest.mark.parametrize("policies", ["shared", "separate"])
def test_each_agent_trains_from_its_own_state(order, policies):
    specs = [spec(prev_action=True, prev_reward=True, normalize_observations=True)]
    specs += [spec(core="attention")] * (policies == "separate")
    train_and_check(configure(many_agents_config("PPO", specs, order, MASKED)), updates=12)


@pytest.mark.parametrize("algorithm", ["PPO", "APPO", "IMPALA"])
def test_turns_under_each_algorithm(algorithm):
    config = many_agents_config(algorithm, [spec(core="gru")], "random", MASKED, lr=1e-3)
    train_and_check(configure(config))


@pytest.mark.parametrize(
    "other",
    [
        lambda: spec(core="none", prev_action=True),
        lambda: RLModuleSpec(
            model_config={"use_lstm": True, "max_seq_len": 4, "lstm_cell_size": 8}
        ),
        lambda: ported_spec("views.Stacker"),
        lambda: ported_spec("recurrent.Cell"),
    ],
    ids=["stateless", "RLlib's LSTM", "ported frame stack", "ported cell"],
)
def test_turns_beside_another_kind_of_module(other):
    config = many_agents_config("PPO", [spec(), other()], "random")
    train_and_check(configure(config), updates=12)


def test_old_filter_with_turns():
    actions = Tuple([Discrete(2), Box(-1, 1, (2,))])
    config = many_agents_config("PPO", [ported_spec("views.Recaller")], "round", THREE, actions)
    train_and_check(configure(config.env_runners(observation_filter="MeanStdFilter")))


def test_turns_crash_without_configure():
    """If RLlib mends this, the connectors in turns.py can go."""
    with pytest.raises(IndexError):
        train_and_check(many_agents_config("PPO", [spec()], "round"), updates=12)


@pytest.mark.parametrize("order", ["round", "late"])
def test_two_learners_are_refused_where_rllib_would_hang(order):
    with pytest.raises(ValueError, match="num_learners"):
        configure(many_agents_config("PPO", [spec()], order).learners(num_learners=2))


def test_turns_that_begin_later_are_refused_at_their_first_step():
    config = many_agents_config("PPO", [spec()], "together at first").learners(num_learners=2)
    with pytest.raises(ValueError, match="num_learners"):
        MultiAgentEnvRunner(config=configure(config)).sample(num_timesteps=10)


class SuddenEnd(ManyAgents):
    """The last step pays everyone 100, and shows nobody anything."""

    def step(self, actions):
        obs, rewards, terminateds, *rest = super().step(actions)
        if terminateds["__all__"]:
            obs, rewards = {}, dict.fromkeys(self.seen, 100.0)
        return obs, rewards, terminateds, *rest


@pytest.mark.parametrize("fast", [True, False])
def test_final_rewards_survive_a_cut_at_every_step(fast):
    config = many_agents_config("PPO", [spec(normalize_observations=True)], "round", MASKED)
    config.environment(SuddenEnd).env_runners(num_envs_per_env_runner=1)
    runner = (configure(config, fast=fast).env_runner_cls or MultiAgentEnvRunner)(config=config)
    ended = []
    while len(ended) < 2:
        (chunk,) = runner.sample(num_timesteps=1)
        assert type(chunk) is MultiAgentEpisode
        ended += [chunk] * chunk.is_done
    for chunk in ended:
        assert [own.get_rewards(-1) > 90 for own in chunk.agent_episodes.values()] == [True] * 3
