import gymnasium
import numpy as np
from gymnasium import spaces


class Echo(gymnasium.Env):
    """Name the symbol of the step before. Guessing scores 0.33 and remembering 1."""

    LENGTH = 10

    def __init__(self, config=None):
        self.observation_space = spaces.Discrete(3)
        self.action_space = spaces.Discrete(3)

    def observe(self):
        return self.symbols[self.t + 1]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbols = self.np_random.integers(3, size=self.LENGTH + 2)
        self.symbols[0] = self.symbols[1]
        self.t = 0
        return self.observe(), {}

    def step(self, action):
        reward = float(action == self.symbols[self.t]) / self.LENGTH
        self.t += 1
        return self.observe(), reward, self.t == self.LENGTH, False, {}


class MaskedEcho(Echo):
    """The same, with one wrong answer ruled out at each step."""

    def __init__(self, config=None):
        super().__init__(config)
        self.observation_space = spaces.Dict(
            {"action_mask": spaces.Box(0, 1, (3,)), "symbol": self.observation_space}
        )

    def observe(self):
        mask = np.ones(3, np.float32)
        mask[(self.symbols[self.t] + self.np_random.integers(1, 3)) % 3] = 0
        return {"action_mask": mask, "symbol": super().observe()}
