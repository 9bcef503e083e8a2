"""`Agent`: the replacement for `compute_single_action`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

from gymnasium import spaces
from numpy.typing import ArrayLike
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import nest_values
from rlmodule_rnn.agent import loading, saved
from rlmodule_rnn.agent.actor import Actor
from rlmodule_rnn.agent.observations import ObservationReader
from rlmodule_rnn.ported.layers import without_noise

PolicyChoice = str | Mapping[Any, str] | Callable[[Any], str] | None

_EVERYONE: Any = ...


class Agent:
    """Acts with a trained policy, and carries its state from one step to the next.

    Args:
        source: An Algorithm or an RLModule. The agent keeps a copy of the weights as they are now.
        policy: Where there are several, the id of the one that acts, or a dict or function from
            agent id to policy id. By default the config's mapping, or else the agent's own id.
    """

    def __init__(self, source: Algorithm | RLModule, *, policy: PolicyChoice = None) -> None:
        if isinstance(source, RLModule):
            policies = loading.from_module(source)
        elif isinstance(source, Algorithm) and source.config.enable_rl_module_and_learner:
            # Its parts may be on other machines, and saving gathers them.
            with tempfile.TemporaryDirectory() as folder:
                source.save_to_path(folder)
                policies = loading.from_folder(Path(folder))
        else:
            raise TypeError(
                f"`Agent` takes an RLModule or an Algorithm of the new API stack, not this "
                f"{type(source).__name__}. For a path, use `Agent.from_checkpoint`."
            )
        self._begin(policies, policy)

    @classmethod
    def from_checkpoint(cls, path: str | os.PathLike[str], *, policy: PolicyChoice = None) -> Agent:
        """Open an algorithm, module or converted checkpoint, without starting Ray.

        These hold pickles, which can run code: open only those that you trust.
        """
        agent = cls.__new__(cls)
        agent._begin(loading.from_folder(saved.checkpoint_folder(path)), policy)
        return agent

    def _begin(self, policies: loading.Policies, policy: PolicyChoice) -> None:
        self._policies, self._choice = policies, policy
        if isinstance(policy, str):
            self._known(policy)
        self.reset()

    def act(
        self,
        obs: Nest,
        reward: float | None = None,
        *,
        explore: bool = False,
        agent_id: Hashable = None,
    ) -> Any:
        """The action for `env.step`: the best one, or with `explore` a sampled one.

        `reward` is what the previous action earned, and is needed if the policy reads it. Each
        `agent_id` has a memory of its own.
        """
        actor = self._actor_of(agent_id)
        leaves = actor.act(actor.reader.one(obs), reward, explore)
        return nest_values(
            actor.step.action_space,
            [
                int(x[0]) if isinstance(space, spaces.Discrete) else x[0, ...]
                for space, x in zip(actor.step.action_leaves, leaves, strict=True)
            ],
        )

    def act_batch(
        self,
        obs: Nest,
        reward: ArrayLike | None = None,
        *,
        explore: bool = False,
        agent_id: Hashable = None,
    ) -> Any:
        """The actions for a vector env, or for a list of observations. Each row has its memory."""
        actor = self._actor_of(agent_id)
        return nest_values(
            actor.step.action_space, actor.act(actor.reader.many(obs), reward, explore)
        )

    def act_all(
        self,
        observations: Mapping[Any, Any],
        rewards: Mapping[Any, float] | None = None,
        *,
        explore: bool = False,
    ) -> dict[Any, Any]:
        """The actions for a MultiAgentEnv, from what its `reset` or `step` returned.

        The rewards of an agent that is waiting add up until its next turn.
        """
        if not isinstance(observations, Mapping):
            raise ValueError("`act_all` takes a dict from agent id to observation.")
        for agent_id, reward in (rewards or {}).items():
            self._earned[agent_id] = self._earned.get(agent_id, 0.0) + reward
        actions = {}
        for agent_id, obs in observations.items():
            earned = self._earned.pop(agent_id, None if rewards is None else 0.0)
            try:
                actions[agent_id] = self.act(obs, earned, explore=explore, agent_id=agent_id)
            except ValueError as error:
                raise ValueError(f"Agent {agent_id!r}: {error}") from error
        return actions

    def reset(self, agent_id: Hashable = _EVERYONE, *, rows: Any = None) -> None:
        """Start a new episode: for everyone, for one agent, or for some rows of a batch."""
        if rows is not None:
            for name, actor in self._actors.items():
                if agent_id in (_EVERYONE, name) and actor.rows:
                    actor.restart(rows)
        elif agent_id is _EVERYONE:
            self._actors: dict[Any, Actor] = {}
            self._earned: dict[Any, float] = {}
            self._episode: MultiAgentEpisode | None = None
        else:
            self._actors.pop(agent_id, None)
            self._earned.pop(agent_id, None)

    def export_onnx(
        self,
        path: str | os.PathLike[str],
        *,
        agent_id: Hashable = None,
        observations: Nest | None = None,
    ) -> None:
        """Write one greedy step, with its filter and mask, as a graph that needs no torch.

        The graph is first compared with torch, on `observations` or else on made-up ones.
        """
        try:
            from rlmodule_rnn.agent.export.writing import write_onnx
        except ModuleNotFoundError as error:
            raise ImportError(
                "The export needs two more packages: `pip install onnx onnxruntime`."
            ) from error
        if self._policies.connectors:
            raise ValueError(
                "This policy trained with connectors of your own, which cannot go into a graph. "
                "Export `Agent(module)`, and give the graph what they give the module."
            )
        step = self._policies.steps[self._known(self._policy_of(agent_id))]
        reader = ObservationReader(step.scaling.space)
        examples = None if observations is None else reader.many(observations)
        with without_noise(step.module):
            write_onnx(step, Path(path), examples)

    def _actor_of(self, agent_id: Hashable) -> Actor:
        if agent_id not in self._actors:
            name, policies = self._known(self._policy_of(agent_id)), self._policies
            self._actors[agent_id] = Actor(
                policies.steps[name], policies.connectors, agent_id, name
            )
        return self._actors[agent_id]

    def _policy_of(self, agent_id: Hashable) -> Any:
        choice, steps, mapping = self._choice, self._policies.steps, self._policies.mapping
        if isinstance(choice, str):
            return choice
        if isinstance(choice, Mapping) and agent_id in choice:
            return choice[agent_id]
        if callable(choice):
            return choice(agent_id)
        if len(steps) == 1:
            return next(iter(steps))
        if choice is None and agent_id is not None and mapping and not saved.is_missing(mapping):
            self._episode = MultiAgentEpisode() if self._episode is None else self._episode
            return mapping(agent_id, self._episode)
        if choice is None and agent_id in steps:
            return agent_id
        who = "acts" if agent_id is None else f"acts for {agent_id!r}"
        raise ValueError(
            f"It is not known which of the policies {list(steps)} {who}. When making the Agent, "
            "pass `policy=` one of them, or a dict from agent id to policy id."
        )

    def _known(self, name: str) -> str:
        if name not in self._policies.steps:
            raise ValueError(f"There is no policy {name!r}, only {list(self._policies.steps)}.")
        return name
