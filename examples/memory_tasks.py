"""Tasks that cannot be solved without memory."""

import gymnasium
import msgpack
import msgpack_numpy
import numpy as np
import pyarrow
from gymnasium import spaces
from gymnasium.envs.classic_control import PendulumEnv
from pyarrow import parquet
from ray.rllib.env.single_agent_episode import SingleAgentEpisode


class CueAndMask(gymnasium.Env):
    """One of two cues shows at first. At the last step, the legal action of its pair earns 1.

    Without memory the best return is 0.5.
    """

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(4), cue=spaces.Discrete(3))
    action_space = spaces.Discrete(4)

    def __init__(self, config: dict | None = None) -> None:
        self.length = (config or {}).get("length", 4)

    def observe(self) -> dict:
        self.mask = np.zeros(4, np.int8)
        self.mask[self.np_random.integers(2, size=2) + np.array([0, 2])] = 1
        return {"action_mask": self.mask.copy(), "cue": self.cue if self.t == 0 else 2}

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        super().reset(seed=seed)
        self.t, self.cue = 0, int(self.np_random.integers(2))
        return self.observe(), {}

    def best_action(self) -> int:
        return 2 * self.cue + int(self.mask[2 * self.cue + 1])

    def step(self, action: int) -> tuple:
        assert self.mask[action], "illegal action"
        self.t += 1
        is_over = self.t == self.length
        return self.observe(), float(is_over and action // 2 == self.cue), is_over, False, {}


class LateEcho(CueAndMask):
    """Each of 30 steps shows a cue, and rewards the pair of the one from two steps before.

    Episodes are longer than sequences. The best return is 1, and 0.5 without memory.
    """

    def observe(self) -> dict:
        self.shown = [*self.shown[-2:], int(self.np_random.integers(2))] if self.t else [0, 0, 0]
        self.cue = self.shown[0]
        return super().observe() | {"cue": self.shown[-1]}

    def step(self, action: int) -> tuple:
        assert self.mask[action], "illegal action"
        self.t, reward = self.t + 1, (action // 2 == self.cue) / 30
        return self.observe(), float(reward), self.t == 30, False, {}


class PointBack(gymnasium.Env):
    """A number shows at first. The last action earns 1 less its distance from that.

    Without memory the best return is 0.5.
    """

    observation_space = spaces.Box(-1, 1, (2,))
    action_space = spaces.Box(-2, 2, (1,))

    def __init__(self, config: dict | None = None) -> None:
        self.length = (config or {}).get("length", 3)

    def observe(self) -> np.ndarray:
        return np.array([self.goal * (self.t == 0), self.t / self.length], np.float32)

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple:
        super().reset(seed=seed)
        self.t, self.goal = 0, self.np_random.uniform(-1, 1)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple:
        self.t += 1
        is_over = self.t == self.length
        return self.observe(), float(is_over * (1 - abs(action[0] - self.goal))), is_over, False, {}


def blind_pendulum(config: object = None) -> gymnasium.Env:
    """Gymnasium's Pendulum, 200 steps long, without the angular velocity."""
    env = gymnasium.wrappers.TimeLimit(PendulumEnv(), 200)
    return gymnasium.wrappers.TransformObservation(env, lambda x: x[:2], spaces.Box(-1, 1, (2,)))


def mean_return(agent: object, env: gymnasium.Env, episodes: int) -> float:
    total = 0.0
    for seed in range(10_000, 10_000 + episodes):
        agent.reset()
        obs, reward, is_over = env.reset(seed=seed)[0], None, False
        while not is_over:
            obs, reward, terminated, truncated, _ = env.step(agent.act(obs, reward))
            total, is_over = total + reward, terminated or truncated
    return total / episodes


def record(env: CueAndMask, folder: object, episodes: int, share_of_best: float, seed: int) -> list:
    """Write episodes in RLlib's format, of a player who otherwise takes any legal action."""
    random, rows = np.random.default_rng(seed), []
    for i in range(episodes):
        episode = SingleAgentEpisode(f"{i:05}")
        episode.add_env_reset(env.reset(seed=seed * episodes + i)[0])
        while not episode.is_done:
            is_best = random.random() < share_of_best
            action = env.best_action() if is_best else int(random.choice(env.mask.nonzero()[0]))
            obs, reward, terminated, truncated, _ = env.step(action)
            episode.add_env_step(obs, action, reward, terminated=terminated, truncated=truncated)
        rows.append(msgpack.packb(episode.get_state(), default=msgpack_numpy.encode))
    parquet.write_table(pyarrow.table({"item": rows}), f"{folder}/episodes.parquet")
    return rows
