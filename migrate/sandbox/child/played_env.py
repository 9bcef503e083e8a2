"""An env that gives again what one policy's agents saw in a real run, whatever the actions."""

from __future__ import annotations

from typing import Any

from migrate.sandbox.child.envs import gym
from migrate.sandbox.child.random_env import RandomEnv
from migrate.sandbox.child.spaces import decode_spaces, from_arrays


class PlayedEnv(gym.Env):
    """`reset` picks an episode by its seed. With `then_random`, a made-up one follows the last."""

    def __init__(self, played: dict[str, Any], then_random: bool = False, ends: int = 0) -> None:
        """`ends` has every episode terminate after that many steps, no sooner and no later."""
        self.observation_space, self.action_space = decode_spaces(played["spaces"], gym.spaces)
        self.episodes, self.ends = played["episodes"], ends
        self.random = RandomEnv(self.observation_space, self.action_space, tame=False)
        self.count = len(self.episodes) + then_random
        self.number = self.t = 0

    @property
    def lengths(self) -> list[int]:
        return [*(len(episode["rewards"]) for episode in self.episodes), 18][: self.count]

    def reset(self, seed: int | None = None, **kwargs: object) -> tuple[Any, dict[str, Any]]:
        self.number, self.t = (seed or 0) % max(self.count, 1), 0
        if self.number == len(self.episodes):
            return self.random.reset(self.number)
        return self._observation(), {}

    def step(self, action: object) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self.t += 1
        if self.number == len(self.episodes):
            obs, reward, *_ = self.random.step(action)
            return obs, reward, self.t == self.ends, False, {}
        episode = self.episodes[self.number]
        reward = float(episode["rewards"][(self.t - 1) % len(episode["rewards"])])
        is_over = self.t == (self.ends or len(episode["rewards"]))
        terminated = is_over and bool(self.ends or episode["terminated"])
        return self._observation(), reward, terminated, is_over and not terminated, {}

    def _observation(self) -> Any:
        episode = self.episodes[self.number]
        # An agent cannot act on its last observation, whose mask may allow nothing.
        t = self.t % len(episode["rewards"]) if self.ends else self.t
        return from_arrays(self.observation_space, [array[t] for array in episode["obs"]])
