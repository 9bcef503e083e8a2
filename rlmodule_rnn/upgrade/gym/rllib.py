"""RLlib's env wrappers and example envs, with the interface that they had in gym's time."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from typing import Any

from ray.rllib.env.multi_agent_env import MultiAgentEnv

from rlmodule_rnn._old_stack.table import EXAMPLE_ENVS
from rlmodule_rnn._util.mixing import mixed
from rlmodule_rnn.upgrade.envs.interface import (
    ALL,
    ByAgent,
    as_four,
    split_reset,
)
from rlmodule_rnn.upgrade.envs.spaces import in_gymnasium
from rlmodule_rnn.upgrade.gym.core import OldInterface
from rlmodule_rnn.upgrade.gym.registration import make


class _Zoo(MultiAgentEnv):
    """The agents of a PettingZoo env of any release, which all have the same spaces."""

    def __init__(self, env: Any) -> None:
        super().__init__()
        self._inner, self._seed = env, dict[str, int | None]()
        env.reset()
        self._agent_ids, self.agents = set(env.agents), list(env.agents)
        for kind in ("observation_space", "action_space"):
            listed = vars(env).get(f"{kind}s")
            space = listed[env.agents[0]] if listed else getattr(env, kind)(env.agents[0])
            setattr(self, kind, in_gymnasium(space))

    def _restart(self) -> Any:
        seed, self._seed = self._seed, {}
        return self._inner.reset(**seed)

    def seed(self, seed: int | None = None) -> None:
        if hasattr(self._inner, "seed"):
            self._inner.seed(seed)
        elif "seed" in self._inner.reset.__code__.co_varnames:
            self._seed = {"seed": seed}

    def render(self, *args: object, **kwargs: object) -> Any:
        return self._inner.render(*args, **kwargs)

    def close(self) -> None:
        self._inner.close()


class PettingZooEnv(_Zoo):
    @property
    def env(self) -> Any:
        return self._inner

    def reset(self) -> Any:
        self._restart()
        return {self.env.agent_selection: self.env.observe(self.env.agent_selection)}

    def step(self, action: ByAgent) -> Any:
        game, turns = self.env, {}
        game.step(action[game.agent_selection])
        while game.agents:
            turn = turns[game.agent_selection] = as_four(game.last())
            if not turn[2]:
                break
            game.step(None)  # An agent that is done leaves with this.
        obs, rewards, dones, infos = ({a: turn[i] for a, turn in turns.items()} for i in range(4))
        return obs, rewards, dones | {ALL: not game.agents}, infos


class ParallelPettingZooEnv(_Zoo):
    @property
    def par_env(self) -> Any:
        return self._inner

    def reset(self) -> Any:
        return split_reset(self, self._restart())[0]

    def step(self, action_dict: ByAgent) -> Any:
        obs, rewards, dones, infos = as_four(self.par_env.step(action_dict))
        return obs, rewards, {**dones, ALL: all(dones.values())}, infos


def make_multi_agent(env_name_or_creator: str | Callable[[Any], Any]) -> type:
    """A class whose agents, `config["num_agents"]` of them, each play a copy of the env."""

    class MultiEnv(MultiAgentEnv):
        def __init__(self, config: dict[str, Any] | None = None) -> None:
            super().__init__()
            config, source = config or {}, env_name_or_creator
            self._agent_ids = set(range(config.pop("num_agents", 1)))
            self.agents = [
                make(source) if isinstance(source, str) else source(config) for _ in self._agent_ids
            ]
            self.observation_space = self.agents[0].observation_space
            self.action_space = self.agents[0].action_space

        def reset(self) -> Any:
            self.dones: set[int] = set()
            return {i: split_reset(env, env.reset())[0] for i, env in enumerate(self.agents)}

        def step(self, action_dict: dict[int, Any]) -> Any:
            steps = {i: as_four(self.agents[i].step(action)) for i, action in action_dict.items()}
            obs, rewards, dones, infos = ({a: s[i] for a, s in steps.items()} for i in range(4))
            self.dones.update(agent for agent, done in dones.items() if done)
            return obs, rewards, dones | {ALL: self.dones == self._agent_ids}, infos

    return MultiEnv


MultiAgentCartPole = make_multi_agent("CartPole-v0")
MultiAgentMountainCar = make_multi_agent("MountainCarContinuous-v0")
MultiAgentPendulum = make_multi_agent("Pendulum-v1")
MultiAgentStatelessCartPole = make_multi_agent(lambda c: __getattr__("StatelessCartPole")(c))


def __getattr__(name: str) -> Any:
    if name not in EXAMPLE_ENVS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = pkgutil.resolve_name(f"ray.rllib.examples.envs.classes.{EXAMPLE_ENVS[name]}:{name}")
    return mixed(OldInterface, found)
