"""The work that every contender does: the envs and PPO's settings."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from ray.rllib.env.multi_agent_env import MultiAgentEnv

ENVS, BATCH, MINIBATCH, EPOCHS, MAX_SEQ_LEN = 16, 4096, 512, 4, 32
#: Beside the lean peers, whose rollouts are one sequence long.
MANY_ENVS = BATCH // MAX_SEQ_LEN
GRADIENT_STEPS = EPOCHS * BATCH // MINIBATCH
#: So small that episodes, and with them the padding, stay equally long for everybody.
LEARNING_RATE = 1e-7


class BlindCartPole(gymnasium.Env):
    """CartPole without velocities. A random policy lasts about 22 steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float32)
    action_space = spaces.Discrete(2)
    #: In this process, for the audit.
    steps_taken = 0

    def __init__(self, config: object = None) -> None:
        self.pole = CartPoleEnv()

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        self.t = 0
        return self.pole.reset(seed=seed)[0][::2].copy(), {}

    def step(self, action: int) -> tuple:
        obs, reward, fell, _, _ = self.pole.step(action)
        self.t += 1
        BlindCartPole.steps_taken += 1
        return obs[::2].copy(), reward, fell or self.t >= 200, False, {}


class SteeredCartPole(BlindCartPole):
    """The sign of a continuous action says which way to push."""

    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def step(self, action: np.ndarray) -> tuple:
        return super().step(int(action[0] > 0))


class MaskedCartPole(BlindCartPole):
    """Two actions push each way, and one of each pair is legal."""

    observation_space = spaces.Dict(
        action_mask=spaces.Box(0, 1, (4,)), observations=BlindCartPole.observation_space
    )
    action_space = spaces.Discrete(4)
    masks = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [1, 0, 1, 0]], np.float32)

    def masked(self, obs: np.ndarray) -> dict:
        return {"action_mask": self.masks[self.t % 3], "observations": obs}

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        return self.masked(super().reset(seed=seed)[0]), {}

    def step(self, action: int) -> tuple:
        if not self.masks[self.t % 3, action]:
            raise ValueError("An illegal action.")
        obs, *rest = super().step(action // 2)
        return self.masked(obs), *rest


class TwoCartPoles(MultiAgentEnv):
    """Two agents act at once, each on its own pole, until one falls."""

    def __init__(self, config: object = None) -> None:
        super().__init__()
        self.agents = self.possible_agents = ["left", "right"]
        self.poles = {agent: BlindCartPole() for agent in self.agents}
        self.observation_spaces = dict.fromkeys(self.agents, BlindCartPole.observation_space)
        self.action_spaces = dict.fromkeys(self.agents, BlindCartPole.action_space)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        seeds = (None, None) if seed is None else (2 * seed, 2 * seed + 1)
        pairs = zip(self.poles.items(), seeds, strict=True)
        return {agent: pole.reset(seed=own)[0] for (agent, pole), own in pairs}, {}

    def step(self, actions: dict) -> tuple:
        obs, rewards, over = {}, {}, False
        for agent, action in actions.items():
            obs[agent], rewards[agent], fell, _, _ = self.poles[agent].step(action)
            over |= fell
        return obs, rewards, {"__all__": over}, {"__all__": False}, {}


class CartPolesInTurns(TwoCartPoles):
    """Two agents take turns, each on its own pole, until one falls."""

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        self.seen = super().reset(seed=seed)[0]
        return {"left": self.seen["left"]}, {}

    def step(self, actions: dict) -> tuple:
        ((agent, action),) = actions.items()
        self.seen[agent], reward, fell, _, _ = self.poles[agent].step(action)
        shown = self.agents if fell else [other for other in self.agents if other != agent]
        obs = {one: self.seen[one] for one in shown}
        return obs, {agent: reward}, {"__all__": fell}, {"__all__": False}, {}
