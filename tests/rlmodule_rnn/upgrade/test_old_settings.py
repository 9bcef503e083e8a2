"""Settings that the new stack accepts and ignores, held to what the old stack does with them."""

import gymnasium
import numpy as np
import pytest
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.env.multi_agent_env_runner import MultiAgentEnvRunner
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.evaluation.rollout_worker import RolloutWorker

from rlmodule_rnn import configure, recurrent_spec
from rlmodule_rnn.modules.history import HISTORY
from tests.support.rl import BOX, THREE, many_agents_config

REWARDS = [11.0, -0.25, 0.0, -7.0, 3.0]


class Scripted(gymnasium.Env):
    observation_space, action_space = BOX, THREE

    def __init__(self, config=None):
        pass

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return np.zeros(4, np.float32), {}

    def step(self, action):
        self.t += 1
        obs = np.full(4, self.t / 5, np.float32)
        return obs, REWARDS[self.t - 1], self.t == len(REWARDS), False, {}


def scripted(config=PPOConfig, **environment):
    config = config().environment(Scripted, **environment)
    return config.env_runners(num_env_runners=0, rollout_fragment_length=5)


def first_episode(config):
    return SingleAgentEnvRunner(config=config).sample(num_episodes=1)[0]


def old_worker(config):
    config.api_stack(False, False).training(model={"use_lstm": True, "lstm_use_prev_reward": True})
    policy = config.algo_class.get_default_policy_class(config)
    return RolloutWorker(env_creator=Scripted, config=config, default_policy_class=policy)


@pytest.mark.parametrize(
    "setting",
    [{"clip_rewards": True}, {"clip_rewards": 2.5}, {"clip_rewards": False}, {"is_atari": True}],
)
def test_clipped_rewards_reach_the_loss_the_model_and_the_metrics_as_on_the_old_stack(setting):
    old_config = scripted(**setting)
    old_config.preprocessor_pref = "rllib"
    old = old_worker(old_config)
    expected = old.sample()["default_policy"]

    config = scripted(**setting)
    reads_rewards = "clip_rewards" in setting
    if reads_rewards:
        config.rl_module(rl_module_spec=recurrent_spec(hidden_size=8, prev_reward=True))
    runner = SingleAgentEnvRunner(config=configure(config))
    (episode,) = runner.sample(num_episodes=1)
    assert list(episode.get_rewards()) == list(expected["rewards"])
    assert (list(expected["rewards"]) == REWARDS) == (setting == {"clip_rewards": False})
    assert runner.get_metrics()["episode_return_mean"].peek() == old.get_metrics()[0].episode_reward
    if reads_rewards:
        seen = episode.get_extra_model_outputs(HISTORY)["rewards"][:, 0]
        assert list(seen) == list(expected["prev_rewards"])


def test_evaluation_can_go_without_clipping():
    config = scripted(clip_rewards=True)
    config.evaluation(evaluation_config=PPOConfig.overrides(clip_rewards=False))
    once = dict(vars(configure(config)))
    assert dict(vars(configure(config))) == once
    assert first_episode(config).get_return() == 0
    assert first_episode(config.get_evaluation_config_object()).get_return() == sum(REWARDS)


@pytest.mark.parametrize("order", ["together", "random", "late"])
def test_every_agents_rewards_are_clipped(order):
    config = many_agents_config("PPO", [recurrent_spec(hidden_size=8)], order)
    runner = MultiAgentEnvRunner(config=configure(config.environment(clip_rewards=0.1)))
    episodes = [episode for _ in range(4) for episode in runner.sample()]
    rewards = [r for e in episodes for own in e.agent_episodes.values() for r in own.get_rewards()]
    assert any(episode.is_done for episode in episodes)
    assert max(np.abs(rewards)) == 0.1


@pytest.mark.parametrize("algorithm", [PPOConfig, DQNConfig])
def test_rllibs_own_modules_get_the_filter_and_the_clipping(algorithm):
    config = scripted(algorithm, clip_rewards=True).env_runners(observation_filter="MeanStdFilter")
    episode = first_episode(configure(config))
    assert list(episode.get_rewards()) == list(np.sign(REWARDS))
    assert episode.get_observations(1)[0] == pytest.approx(0.5**0.5, abs=1e-4)


@pytest.mark.parametrize("whose", ["ours", "old", "theirs"])
def test_filter_statistics_survive_the_merge_across_runners(whose):
    config = scripted(clip_rewards=True)
    config.env_runners(
        env_to_module_connector=lambda *_: (
            [FlattenObservations()] + [MeanStdFilter()] * (whose == "theirs")
        ),
        observation_filter="NoFilter" if whose == "theirs" else "MeanStdFilter",
    )
    if whose == "ours":
        config.rl_module(rl_module_spec=recurrent_spec(hidden_size=8))
    local, *remote = (SingleAgentEnvRunner(config=configure(config)) for _ in range(3))
    for runner in remote:
        runner.sample(num_episodes=3)
    states = [runner.get_state()["env_to_module_connector"] for runner in remote]
    local.set_state({"env_to_module_connector": local._env_to_module.merge_states(states)})
    # Without statistics, an episode's first observation would be its own mean, and become zero.
    assert local.sample(num_episodes=1)[0].get_observations(0)[0] < -1
