"""Builds one old config twice: on RLlib's real old stack, and through `upgrade_config`."""

import contextlib

import gymnasium
import numpy as np
from gymnasium import spaces
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn.upgrade import upgrade_config

OBS = spaces.Box(-100, 100, (2,), np.float32)
ACTIONS = spaces.Discrete(3)
ACTIONS.n = 3  # The old stack hands it to torch, which no longer takes NumPy's integers.
SMALL = {"train_batch_size": 24, "minibatch_size": 12, "num_epochs": 1, "num_env_runners": 0}


class Walk(gymnasium.Env):
    """Episodes of 5, 6 and 7 steps in turn, whatever the actions. Every second one is truncated."""

    observation_space, action_space = OBS, ACTIONS

    def __init__(self, config=None):
        self.count = -1

    def reset(self, *, seed=None, options=None):
        self.count += seed is None
        self.t = 0
        return self.see(), {"t": 0}

    def see(self):
        return np.array([self.t, self.count], np.float32)

    def step(self, action):
        self.t += 1
        is_over, is_odd = self.t == 5 + self.count % 3, self.count % 2 == 1
        reward = self.t / 4 + self.count
        return self.see(), reward, is_over and not is_odd, is_over and is_odd, {"t": self.t}


class Pair(MultiAgentEnv):
    """Two agents, of which "b" leaves after three steps. With `turns` they act alternately."""

    observation_space, action_space = OBS, ACTIONS

    def __init__(self, config=None):
        super().__init__()
        self._agent_ids, self.count = {"a", "b"}, -1
        self.turns = (config or {}).get("turns")

    def reset(self, *, seed=None, options=None):
        self.count += seed is None
        self.t = 0
        return self.see(["a"] if self.turns else ["a", "b"]), {}

    def see(self, agents):
        return {agent: np.array([self.t, self.count], np.float32) for agent in agents}

    def step(self, actions):
        self.t += 1
        is_over = self.t == 5 + self.count % 3
        if self.turns:
            agents = ["a", "b"] if is_over else ["ab"[self.t % 2]]
        else:
            agents = ["a", "b"] if self.t <= 3 else ["a"]
        rewards = {agent: self.t + (agent == "b") / 2 for agent in agents}
        done = {"__all__": is_over, "b": is_over if self.turns else self.t == 3}
        done = {key: flag for key, flag in done.items() if key in (*agents, "__all__")}
        infos = {agent: {"t": self.t} for agent in agents}
        return self.see(agents), rewards, done, {"__all__": False}, infos


def own_policies(**changes):
    return {
        "policies": {"a": (None, None, None, {}), "b": (None, None, None, {})},
        "policy_mapping_fn": lambda agent_id, *args, **kwargs: agent_id,
    } | changes


def settings(**changes):
    model = {"fcnet_hiddens": [8], "lstm_cell_size": 4, "max_seq_len": 4} | changes.pop("model", {})
    return {"env": Walk, "model": model, "disable_env_checking": True} | SMALL | changes


@contextlib.contextmanager
def running(algorithm):
    try:
        yield algorithm
    finally:
        algorithm.stop()


def old(cls=PPOConfig, **changes):
    config = cls().api_stack(
        enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
    )
    return running(config.update_from_dict(settings(**changes)).build_algo())


def new(name="PPO", written_for="", **changes):
    return running(upgrade_config(settings(**changes), name, written_for=written_for).build_algo())
