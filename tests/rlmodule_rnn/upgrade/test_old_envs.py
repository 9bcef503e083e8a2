"""Envs as the old stack took them: gym's interface, horizons, and agents without declarations."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from ray.rllib.offline import JsonReader
from ray.tune.registry import register_env

from rlmodule_rnn import configure, recurrent_spec
from rlmodule_rnn.upgrade import gym
from rlmodule_rnn.upgrade.envs.spaces import fitted
from rlmodule_rnn.upgrade.gym import rllib
from rlmodule_rnn.upgrade.gym.utils import seeding
from tests.support.old_stack import ACTIONS, OBS, Pair, Walk, new, own_policies

pytestmark = pytest.mark.usefixtures("local_ray")


class OldWalk(gym.Env):
    observation_space, action_space = OBS, ACTIONS

    def __init__(self, config=None, length=5):
        self.length, self.seeds = length, []

    def seed(self, seed=None):
        self.seeds.append(seed)

    def reset(self):
        self.t = 0
        return [0, 0]

    def step(self, action):
        self.t += 1
        return np.array([self.t, 0.5]), 1, self.t >= self.length, {"t": self.t}


def endings(algo):
    """For each episode that ends in a sample: its length, and whether it is terminated."""
    episodes = algo.env_runner.sample(num_timesteps=12)
    return [(len(episode), episode.is_terminated) for episode in episodes if episode.is_done]


def test_old_interface_is_seeded_once_for_each_env():
    with new(env=OldWalk, seed=7, num_envs_per_env_runner=2) as algo:
        assert algo.train()["hist_stats"]["episode_lengths"] == [5] * 4
        assert algo.workers.foreach_env(lambda env: env.seeds) == [[[7], [8]]]


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"env": OldWalk}, [(5, True)] * 2),
        ({"env": OldWalk, "horizon": 4}, [(4, True)] * 3),
        ({"env": OldWalk, "no_done_at_end": True}, [(5, False)] * 2),
        ({"env": Walk}, [(5, True), (6, False)]),
        ({"env": "OldWalk-v0"}, [(3, True)] * 4),
    ],
)
def test_episodes_end_as_they_did(changes, expected):
    gym.register("OldWalk-v0", entry_point=OldWalk, max_episode_steps=3)
    with new(**changes) as algo:
        assert endings(algo) == expected


def test_script_steps_an_env_the_old_way():
    class Doubled(gym.ObservationWrapper):
        def observation(self, obs):
            return 2 * obs

    env = gym.wrappers.TimeLimit(Doubled(gym.make("CartPole-v1")), 2)
    env.seed(3)
    np.testing.assert_array_equal(env.reset(), 2 * gymnasium.make("CartPole-v1").reset(seed=3)[0])
    assert env.step(0)[2:] == (False, {})
    assert env.step(1)[2:] == (True, {"TimeLimit.truncated": True})
    assert env.gravity == 9.8


def test_seeding_gives_gyms_numbers():
    # From gym 0.21: seeding.np_random(7)[0].randint(1000, size=4)
    assert list(seeding.np_random(7)[0].randint(1000, size=4)) == [560, 283, 720, 207]


class Crowd(MultiAgentEnv):
    """Old interface, no list of agents, and a new agent in each step."""

    observation_space, action_space = OBS, spaces.Box(4, 6, (1,))

    def __init__(self, config=None):
        pass

    def reset(self):
        self.t = 0
        return {"car0": [0, 0]}

    def step(self, actions):
        old, fresh = f"car{self.t}", f"car{self.t + 1}"
        assert actions.keys() == {old}
        assert 4 <= actions[old][0] <= 6
        self.t += 1
        return {old: [1, 1], fresh: [0, 0]}, {old: 1}, {old: True, "__all__": self.t == 4}, {}


@pytest.mark.parametrize("creator", [Crowd, lambda config: gym.Wrapper(Crowd())])
def test_undeclared_agents_share_the_default_policy(creator):
    register_env("crowd", creator)
    with new(env="crowd") as algo:
        result = algo.train()
    assert (result["episode_reward_mean"], result["episode_len_mean"]) == (4, 4)
    assert result["info"]["learner"].keys() == {"default_policy"}


def test_policies_have_their_own_spaces():
    class Unequal(Pair):
        observation_space = action_space = None

        def see(self, agents):
            return {agent: np.zeros(2 if agent == "a" else 3) for agent in agents}

    wide = spaces.Box(-1, 1, (3,))
    policies = {"a": (None, OBS, ACTIONS, {}), "b": (None, wide, spaces.Discrete(5), {})}
    with new(env=Unequal, **own_policies(policies=policies)) as algo:
        algo.train()
        assert algo.get_policy("b").observation_space == wide
        assert algo.get_policy("b").action_space.n == 5


def test_spaces_of_all_agents_are_named():
    both = spaces.Dict(a=OBS, b=OBS), spaces.Dict(a=ACTIONS, b=ACTIONS)
    policies = own_policies(policies=dict.fromkeys("ab", (None, *both, {})))
    with pytest.raises(ValueError, match=r"all agents' spaces.*Index it by agent"):
        new(written_for="2.9", env=Pair, **policies)


def test_rllibs_helpers_have_the_interface_of_gyms_time():
    env = rllib.MultiAgentCartPole({"num_agents": 2})
    assert env.reset().keys() == {0, 1}
    assert env.step({0: 0, 1: 1})[2] == {0: False, 1: False, "__all__": False}
    env = rllib.StatelessCartPole()
    assert (env.reset().shape, len(env.step(0))) == ((2,), 4)


@pytest.mark.parametrize(("env", "fast"), [(Pair, True), (Pair, False), (Crowd, True)])
def test_library_names_a_forgotten_multi_agent(env, fast):
    register_env("forgotten", lambda config: env())
    config = PPOConfig().environment("forgotten").env_runners(num_env_runners=0)
    with pytest.raises(ValueError, match=r"has many agents.*multi_agent\("):
        configure(config.rl_module(rl_module_spec=recurrent_spec()), fast=fast).build_algo()


@given(st.lists(st.integers(0, 255), min_size=3, max_size=3), st.sampled_from([list, np.float64]))
def test_observation_keeps_its_values_in_the_type_of_its_space(values, kind):
    for space in (spaces.Box(0, 255, (3,), np.uint8), spaces.Box(0, 255, (3, 1))):
        found = fitted(spaces.Dict(x=space), {"x": kind(values)})["x"]
        assert space.contains(found)
        assert list(found.flat) == values


def test_observation_that_its_space_would_change_is_refused():
    with pytest.raises(ValueError, match=r"holds 0\.5.*float32"):
        fitted(spaces.Box(0, 1, (1,), np.uint8), [0.5])


def test_output_is_written_as_json_batches(tmp_path):
    with new(written_for="2.9", env=Pair, output=str(tmp_path), **own_policies()) as algo:
        algo.train()
    batch = next(JsonReader(str(tmp_path)).read_all_files())
    assert list(batch["b"]["rewards"][:3]) == [1.5, 2.5, 3.5]
    np.testing.assert_array_equal(batch["a"]["obs"][:2], [[0, 0], [1, 0]])
