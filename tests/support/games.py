"""A game that needs all the options for structured observations and actions at once."""

from functools import partial

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from ray.rllib.env.multi_agent_env import MultiAgentEnv
from torch import nn

from rlmodule_rnn.parts import Convolution, GridEmbedding

UNITS, ORDERS = 4, 3
SEEN = {
    "board": Box(0, 1, (3, 4, 5)),
    "tiles": Box(0, 6, (3, 3), np.uint8),
    "units": Box(-1, 1, (UNITS, 2)),
    "units_mask": MultiBinary(UNITS),
    "plan": Box(-1, 1, (2,)),
    "secret": Box(-1, 1, (3,)),
    "noise": Box(-1, 1, (1,)),
}
TWO_PARTS = Dict(unit=Discrete(UNITS), order=Discrete(ORDERS))
WITH_TABLE = Dict(**SEEN, action_mask=Dict(order=MultiBinary([UNITS, ORDERS])))


class Plan(nn.Linear):
    def __init__(self, space):
        super().__init__(space.shape[0], 5)


class PredictPlan(nn.Linear):
    def __init__(self, hidden_size, observation_space, action_space):
        super().__init__(hidden_size, 2)

    def forward(self, features, steps):
        return (super().forward(features) - steps["next_obs"]["plan"]).square().mean(-1)


ENCODERS = {
    "board": partial(Convolution, channel_axis=-1, filters=[[2, 3, 1]]),
    "tiles": partial(GridEmbedding, size=2),
    "plan": Plan,
    "noise": None,
}
#: For `Skirmish`, and for the same with only a unit to choose.
EVERYTHING = {
    "encoder": ENCODERS,
    "pointers": {"unit": "units"},
    "depends_on": {"order": "unit"},
    "critic_only": ["secret"],
    "extra_loss": PredictPlan,
}
ONE_PART = {"encoder": ENCODERS, "pointers": "units", "extra_loss": PredictPlan}


class Skirmish(gymnasium.Env):
    """Random episodes of 2 to 12 steps. It raises on padding, and on an order that is illegal."""

    def __init__(self, config=None):
        self.has_orders = not (config or {}).get("one_part")
        self.observation_space = WITH_TABLE if self.has_orders else Dict(SEEN)
        self.action_space = TWO_PARTS if self.has_orders else Discrete(UNITS)

    def observe(self):
        draw = self.np_random
        obs = {
            key: draw.uniform(x.low, x.high).astype(x.dtype)
            for key, x in SEEN.items()
            if isinstance(x, Box)
        }
        self.present, self.legal = draw.random(UNITS) < 0.5, draw.random((UNITS, ORDERS)) < 0.3
        unit = draw.integers(UNITS)
        self.present[unit] = self.legal[unit, draw.integers(ORDERS)] = True
        obs["units_mask"] = self.present.astype(np.int8)
        mask = {"action_mask": {"order": self.legal.astype(np.int8)}}
        return obs | mask if self.has_orders else obs

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.np_random.integers(2, 13)
        return self.observe(), {}

    def step(self, action):
        assert self.present[action["unit"] if self.has_orders else action], "padding was chosen"
        assert not self.has_orders or self.legal[action["unit"], action["order"]], "illegal order"
        self.left -= 1
        return self.observe(), self.np_random.normal(), bool(self.left == 0), False, {}


class Duel(MultiAgentEnv):
    """Two agents play a `Skirmish` each, at once."""

    def __init__(self, config=None):
        super().__init__()
        self.agents, self.possible_agents = ["a", "b"], ["a", "b"]
        self.games = {agent: Skirmish(config) for agent in self.agents}
        self.observation_spaces = {a: x.observation_space for a, x in self.games.items()}
        self.action_spaces = {a: x.action_space for a, x in self.games.items()}
        for seed, game in enumerate(self.games.values()):
            game.reset(seed=seed)

    def reset(self, *, seed=None, options=None):
        return {agent: game.reset()[0] for agent, game in self.games.items()}, {}

    def step(self, actions):
        found = {agent: self.games[agent].step(action) for agent, action in actions.items()}
        obs, rewards = ({agent: x[i] for agent, x in found.items()} for i in range(2))
        return obs, rewards, {"__all__": found["a"][2]}, {"__all__": False}, {}


def observations(count, seed=0, **config):
    env = Skirmish(config)
    return [env.reset(seed=seed + i)[0] for i in range(count)]


def shaken(module):
    """New heads give every action nearly the same logit, which would hide a fault."""
    with torch.no_grad():
        for weight in module.parameters():
            weight += 0.3 * torch.randn_like(weight)
    return module
