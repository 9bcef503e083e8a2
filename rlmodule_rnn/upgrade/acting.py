"""`compute_single_action` and `compute_actions`, as an algorithm had them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tree
from ray.rllib.algorithms import Algorithm
from ray.rllib.core import DEFAULT_MODULE_ID, Columns
from ray.rllib.utils.spaces.space_utils import clip_action, unbatch, unsquash_action

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.upgrade.handles.episodes import Episode
from rlmodule_rnn.upgrade.handles.module_policy import ModulePolicy
from rlmodule_rnn.upgrade.handles.policy import input_dict_of


class OldActing(Algorithm):
    """They take the env's own observations, and return actions that it takes."""

    def _policy(self, policy_id: str) -> Any:
        return self.workers.local_worker().policy_map[policy_id]

    def _for_env(
        self, policy: ModulePolicy, action: Nest, unsquash: bool | None, clip: bool | None
    ) -> Any:
        if self.config.normalize_actions if unsquash is None else unsquash:
            return unsquash_action(action, policy.action_space_struct)
        # As on the old stack, `clip_actions` counts only beside an explicit `unsquash`.
        if clip or (clip is None and unsquash is not None and self.config.clip_actions):
            return clip_action(action, policy.action_space_struct)
        return action

    def compute_single_action(
        self,
        observation: Nest | None = None,
        state: Sequence[Nest] | None = None,
        prev_action: Nest | None = None,
        prev_reward: Nest | None = None,
        info: object = None,
        policy_id: str = DEFAULT_MODULE_ID,
        full_fetch: bool = False,
        explore: bool | None = None,
        *,
        input_dict: Mapping[str, Any] | None = None,
        timestep: int | None = None,
        episode: Episode | None = None,
        unsquash_action: bool | None = None,
        clip_action: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """The action or, with a `state` or `full_fetch`, also the next state and other outputs."""
        if (observation is None) == (input_dict is None):
            raise ValueError("Pass either an observation or `input_dict`.")
        policy = self._policy(policy_id)
        if input_dict is None:
            input_dict = input_dict_of(observation, state, prev_action, prev_reward)
        inputs = {**input_dict, Columns.OBS: policy.prepared(input_dict[Columns.OBS])}
        action, state_out, extra = policy.compute_single_action(
            input_dict=inputs, info=info, explore=explore, timestep=timestep
        )
        unsquash = kwargs.get("unsquash_actions", unsquash_action)
        action = self._for_env(policy, action, unsquash, kwargs.get("clip_actions", clip_action))
        # The old stack asked `if state`, and so a tensor of one zero counted as none.
        has_state = state_out or (state if isinstance(state, (list, tuple)) else ())
        return (action, state_out, extra) if has_state or full_fetch else action

    compute_action = compute_single_action

    def compute_actions(
        self,
        observations: Mapping[Any, Any],
        state: Mapping[Any, Any] | None = None,
        prev_action: Nest | None = None,
        prev_reward: Nest | None = None,
        info: object = None,
        policy_id: str = DEFAULT_MODULE_ID,
        full_fetch: bool = False,
        explore: bool | None = None,
        *,
        timestep: int | None = None,
        unsquash_actions: bool | None = None,
        clip_actions: bool | None = None,
        **kwargs: object,
    ) -> Any:
        """For a dict of observations, by agent. Actions and states are dicts with the same keys."""
        policy, agents = self._policy(policy_id), list(observations)

        def rows(given: Nest | None) -> Any:
            if isinstance(given, Mapping) and given.keys() >= set(agents):
                return [given[agent] for agent in agents]
            return given

        obs = tree.map_structure(
            lambda *x: np.stack(x), *map(policy.prepared, observations.values())
        )
        states = [] if state is None else [state.get(a, policy.get_initial_state()) for a in agents]
        by_part = [list(parts) for parts in zip(*states, strict=True)]
        batched, state_out, extra = policy.compute_actions_from_input_dict(
            input_dict_of(obs, by_part, rows(prev_action), rows(prev_reward)), explore, timestep
        )
        singles = batched if isinstance(batched, list) else unbatch(batched)
        actions = {
            agent: self._for_env(policy, action, unsquash_actions, clip_actions)
            for agent, action in zip(agents, singles, strict=True)
        }
        if state is None and not full_fetch:
            return actions
        return actions, {agent: [x[i] for x in state_out] for i, agent in enumerate(agents)}, extra
