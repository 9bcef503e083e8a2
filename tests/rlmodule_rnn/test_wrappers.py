"""Masks and global state reach the observations of many agents."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete
from pettingzoo import ParallelEnv
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn import ActionMaskWrapper, Agent, GlobalStateWrapper, configure, recurrent_spec
from tests.support.rl import THREE, ManyAgents, built, many_agents_config, train_and_check

LEGAL = {"a": [1, 0, 0], "b": [0, 1, 1]}
SPACE = Box(0, 9, (1,))


class Pair:
    possible_agents = agents = ("a", "b")
    in_info = False

    def reset(self, *, seed=None, options=None):
        infos = {a: {"action_mask": LEGAL[a]} if self.in_info else {} for a in LEGAL}
        return {"a": np.float32([1]), "b": np.float32([2])}, infos

    def step(self, actions):
        return {"b": np.float32([3])}, {}, {"b": False}, {"b": False}, self.reset()[1]


class ForRLlib(Pair, MultiAgentEnv):
    observation_spaces, action_spaces = dict.fromkeys("ab", SPACE), dict.fromkeys("ab", THREE)


class ForPettingZoo(Pair, ParallelEnv):
    def observation_space(self, agent):
        return SPACE

    def action_space(self, agent):
        return THREE


@pytest.mark.parametrize("base", [ForRLlib, ForPettingZoo])
@pytest.mark.parametrize(
    "members",
    [
        {"in_info": True},
        {"action_masks": LEGAL},
        {"action_masks": lambda self: LEGAL},
        {"action_mask": lambda self, agent: LEGAL[agent]},
    ],
)
def test_masks_of_many_agents(base, members):
    env = GlobalStateWrapper(ActionMaskWrapper(type("Game", (base,), members)()))
    for obs in (env.reset()[0], env.step({"a": 0, "b": 1})[0]):
        for agent, own in obs.items():
            assert own["action_mask"].tolist() == LEGAL[agent]
            assert env.get_observation_space(agent).contains(own)


def test_a_missing_mask_is_named():
    with pytest.raises(ValueError, match="ForRLlib has no `action_masks"):
        ActionMaskWrapper(ForRLlib()).reset()


def test_the_state_is_the_envs_own_or_the_latest_observations():
    env = GlobalStateWrapper(ForRLlib())
    assert env.reset()[0]["a"]["state"] == ([1], [2])
    assert env.step({})[0] == {"b": {"observations": [3], "state": ([1], [3])}}
    own = type("Game", (ForPettingZoo,), {"state_space": SPACE, "state": lambda _: np.float32([7])})
    assert GlobalStateWrapper(own()).reset()[0]["b"] == {"observations": [2], "state": [7]}


def test_a_mask_with_a_row_for_each_earlier_choice():
    class Board(gymnasium.Env):
        observation_space, action_space = THREE, Dict(piece=Discrete(2), square=THREE)

        def reset(self, **kwargs):
            return 0, {"action_mask": {"piece": [1, 1], "square": [[0, 0, 1], [1, 0, 0]]}}

    depends_on = {"square": "piece"}
    env = ActionMaskWrapper(Board(), depends_on)
    agent = Agent(built(env.observation_space, env.action_space, depends_on=depends_on))
    drawn = agent.act_batch([env.reset()[0]] * 50, explore=True)
    assert set(zip(drawn["piece"], drawn["square"], strict=True)) == {(0, 2), (1, 0)}


class WithState(GlobalStateWrapper):
    def __init__(self, config):
        super().__init__(ManyAgents(config))


@pytest.mark.usefixtures("local_ray")
@pytest.mark.parametrize("order", ["together", "late"])
def test_a_central_critic_trains(order):
    spec = recurrent_spec(hidden_size=8, max_seq_len=5, critic_only=["state"])
    train_and_check(configure(many_agents_config("PPO", [spec], order).environment(WithState)))
