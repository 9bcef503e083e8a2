"""`Agent`: the replacement for `compute_single_action`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable, Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import ArrayLike
from ray import cloudpickle
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode

from rlmodule_rnn._ray.remnants import is_on_new_stack
from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn._util.spaces import nest_values
from rlmodule_rnn.agent import loading, saved
from rlmodule_rnn.agent.actor import Actor
from rlmodule_rnn.agent.observations import ObservationReader
from rlmodule_rnn.agent.step import PolicyStep
from rlmodule_rnn.ported.layers import without_noise

PolicyChoice = str | Mapping[Any, str] | Callable[[Any], str] | None

_EVERYONE: Any = ...
#: In a memory: the rewards that `act_all` has added up while the agent waited.
_EARNED = "earned"


class Decision(NamedTuple):
    #: What `act` returns.
    action: Any
    #: For each discrete choice, in the action's nesting. None for a Box.
    probabilities: Any
    #: The critic's, or under DQN the best Q value. None under SAC and with `critic_only`.
    value: float | None


def _wanted(policy: PolicyChoice) -> set[str] | None:
    if isinstance(policy, Mapping):
        return set(policy.values())
    return {policy} if isinstance(policy, str) else None


class Agent:
    """Acts with a trained policy, and carries its state from one step to the next.

    Args:
        source: An Algorithm or an RLModule. The agent keeps a copy of the weights as they are now.
        policy: Where there are several, the id of the one that acts, or a dict or function from
            agent id to policy id. By default the config's mapping, or else the agent's own id.
    """

    def __init__(self, source: Algorithm | RLModule, *, policy: PolicyChoice = None) -> None:
        if isinstance(source, RLModule):
            policies = loading.from_module(source, _wanted(policy))
        elif isinstance(source, Algorithm) and is_on_new_stack(source.config):
            # Its parts may be on other machines, and saving gathers them.
            with tempfile.TemporaryDirectory() as folder:
                source.save_to_path(folder)
                policies = loading.from_folder(Path(folder), _wanted(policy))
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
        agent._begin(loading.from_folder(saved.checkpoint_folder(path), _wanted(policy)), policy)
        return agent

    def _begin(self, policies: loading.Policies, policy: PolicyChoice) -> None:
        self._policies, self._choice = policies, policy
        if isinstance(policy, str):
            self._step_of(policy)
        self.reset()

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(vars(self))  # A config's mapping is often a lambda.

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(cloudpickle.loads(state))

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
        return _first_row(actor, actor.act(actor.reader.one(obs), reward, explore))

    def decide(
        self,
        obs: Nest,
        reward: float | None = None,
        *,
        explore: bool = False,
        agent_id: Hashable = None,
    ) -> Decision:
        """As `act`, and with the `action` its `probabilities` and the `value` of the situation."""
        action = self.act(obs, reward, explore=explore, agent_id=agent_id)
        return Decision(action, *self._actors[agent_id].judged())

    def act_batch(
        self,
        obs: Nest,
        reward: ArrayLike | None = None,
        *,
        explore: bool = False,
        agent_id: Hashable = None,
        agent_ids: Sequence[Hashable] | None = None,
    ) -> Any:
        """The actions for a vector env, or for a list of observations. Each row has its memory.

        With `agent_ids`, each row has the memory of its id, as in `act`. So batches may then differ
        in their size and order.
        """
        if agent_ids is not None:
            if agent_id is not None:
                raise ValueError("Pass either `agent_id` or `agent_ids`.")
            return self._act_by_id(obs, reward, explore, list(agent_ids))
        actor = self._actor_of(agent_id)
        return nest_values(
            actor.step.action_space, actor.act(actor.reader.many(obs), reward, explore)
        )

    def _act_by_id(self, obs: Nest, reward: Any, explore: bool, ids: list[Hashable]) -> Any:
        if not ids or len(set(ids)) < len(ids):
            raise ValueError(f"`agent_ids` must name each agent once, and at least one: {ids}.")
        actors = list(map(self._actor_of, ids))
        first = actors[0]
        if any(
            (x.reader.space, x.step.action_space) != (first.reader.space, first.step.action_space)
            for x in actors
            if x.step is not first.step
        ):
            raise ValueError(
                "These agents differ in their spaces. Use `act_all`, or a batch for each."
            )
        leaves = first.reader.many(obs)
        rewards = [None] * len(ids) if reward is None else list(reward)
        if not len(leaves[0]) == len(rewards) == len(ids):
            raise ValueError(
                f"There are {len(ids)} ids for {len(leaves[0])} observations and "
                f"{len(rewards)} rewards."
            )
        actions = [np.empty((len(ids), *x.shape), x.dtype) for x in first.step.action_leaves]
        for step in dict.fromkeys(actor.step for actor in actors):
            rows = [i for i, actor in enumerate(actors) if actor.step is step]
            own, earned = [actors[i] for i in rows], [rewards[i] for i in rows]
            found = Actor.act_together(own, [x[rows] for x in leaves], earned, explore)
            for whole, part in zip(actions, found, strict=True):
                whole[rows] = part
        return nest_values(first.step.action_space, actions)

    def get_memory(self, agent_id: Hashable = None) -> dict[str, np.ndarray]:
        """A copy of all that an agent carries from step to step, as plain arrays by name."""
        memory = (self._actors.get(agent_id) or self._new_actor(agent_id)).get_memory()
        return memory | (
            {_EARNED: np.array([self._earned[agent_id]])} if agent_id in self._earned else {}
        )

    def set_memory(self, agent_id: Hashable, memory: Mapping[str, ArrayLike]) -> None:
        """Let an agent go on from what `get_memory` returned, for this agent or another."""
        actor = self._new_actor(agent_id)
        actor.set_memory({key: memory[key] for key in memory if key != _EARNED})
        self.reset(agent_id)
        self._actors[agent_id] = actor
        if _EARNED in memory:
            self._earned[agent_id] = float(np.sum(memory[_EARNED]))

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
                "The export needs more packages: `pip install onnx onnxruntime onnxscript`."
            ) from error
        if self._policies.connectors:
            raise ValueError(
                "This policy trained with connectors of your own, which cannot go into a graph. "
                "Export `Agent(module)`, and give the graph what they give the module."
            )
        step = self._step_of(self._policy_of(agent_id))
        if not isinstance(step.module, torch.nn.Module):
            raise ValueError(
                f"{type(step.module).__name__} is no torch module, so it has no graph."
            )
        reader = ObservationReader(step.scaling.space, ignored=step.scaling.ignored)
        examples = None if observations is None else reader.many(observations)
        with without_noise(step.module):
            write_onnx(step, Path(path), examples)

    def _actor_of(self, agent_id: Hashable) -> Actor:
        if agent_id not in self._actors:
            self._actors[agent_id] = self._new_actor(agent_id)
        return self._actors[agent_id]

    def _new_actor(self, agent_id: Hashable) -> Actor:
        name = self._policy_of(agent_id)
        return Actor(self._step_of(name), self._policies.connectors, agent_id, name)

    def _policy_of(self, agent_id: Hashable) -> Any:
        choice, steps, mapping = self._choice, self._policies.names, self._policies.mapping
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

    def _step_of(self, name: str) -> PolicyStep:
        if name not in self._policies.steps:
            raise ValueError(f"There is no policy {name!r}, only {self._policies.names}.")
        if isinstance(step := self._policies.steps[name], Exception):
            raise step
        return step


def _first_row(actor: Actor, leaves: list[np.ndarray]) -> Any:
    pairs = zip(actor.step.action_leaves, leaves, strict=True)
    own = (int(x[0]) if isinstance(space, spaces.Discrete) else x[0, ...] for space, x in pairs)
    return nest_values(actor.step.action_space, own)
