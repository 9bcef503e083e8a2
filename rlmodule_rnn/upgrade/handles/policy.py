"""`Policy`: the base of scripted policies, and of the handle on a module."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import Space
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.core import Columns
from ray.rllib.policy.sample_batch import SampleBatch
from ray.rllib.utils.spaces.space_utils import get_base_struct_from_space, unbatch
from ray.tune import Checkpoint

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.upgrade.handles.episodes import Episode
from rlmodule_rnn.upgrade.members import no_member

Decisions = tuple[Any, list[Any], dict[str, Any]]

_NEW_WAY = (
    "A policy here acts and holds weights. Losses and optimizers belong to a Learner "
    "(`algorithm.learner_group`), and post-processing to a learner connector."
)


def as_array(value: object) -> np.ndarray:
    return value.numpy(force=True) if isinstance(value, torch.Tensor) else np.asarray(value)


def with_batch_axis(value: Nest) -> Any:
    """A list is one array, as it was for the old stack; only dicts and tuples nest."""
    if isinstance(value, Mapping):
        return {key: with_batch_axis(part) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(map(with_batch_axis, value))
    return as_array(value)[None]


def states_in(input_dict: Mapping[str, Any]) -> list[Any]:
    states: list[Any] = []
    while (key := f"state_in_{len(states)}") in input_dict:
        states.append(input_dict[key])
    return states


def input_dict_of(
    obs: Nest | None,
    states: Sequence[Nest] | None,
    prev_actions: Nest | None,
    prev_rewards: Nest | None,
) -> dict[str, Any]:
    given = {Columns.OBS: obs, "prev_actions": prev_actions, "prev_rewards": prev_rewards}
    given |= {f"state_in_{i}": x for i, x in enumerate(() if states is None else states)}
    return {key: value for key, value in given.items() if value is not None}


class Policy:
    """Inherit from it and define `compute_actions`, for a policy that acts and does not learn."""

    framework = "torch"
    global_timestep = 0

    def __init__(
        self,
        observation_space: Space,
        action_space: Space,
        config: AlgorithmConfig | Mapping[str, Any],
    ) -> None:
        self.observation_space, self.action_space = observation_space, action_space
        self.observation_space_struct = get_base_struct_from_space(observation_space)
        self.action_space_struct = get_base_struct_from_space(action_space)
        self.config: Any = config
        self.view_requirements: dict[str, Any] = {}

    @staticmethod
    def from_checkpoint(
        checkpoint: str | os.PathLike[str] | Checkpoint, policy_ids: Collection[str] | None = None
    ) -> Any:
        """The policy in a policy's folder, or a dict of those in an algorithm's, old or new."""
        from rlmodule_rnn.upgrade.saving.policies import load_policies  # It builds on this class.

        return load_policies(checkpoint, policy_ids)

    def compute_actions(self, obs_batch: Nest, *args: Any, **kwargs: Any) -> Decisions:
        raise NotImplementedError(f"{type(self).__name__} does not define `compute_actions`.")

    def compute_actions_from_input_dict(
        self,
        input_dict: Mapping[str, Any],
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: object,
    ) -> Decisions:
        return self.compute_actions(
            input_dict[Columns.OBS],
            states_in(input_dict),
            prev_action_batch=input_dict.get("prev_actions"),
            prev_reward_batch=input_dict.get("prev_rewards"),
            info_batch=input_dict.get(Columns.INFOS),
            explore=explore,
            timestep=timestep,
            **kwargs,
        )

    def compute_single_action(
        self,
        obs: Nest | None = None,
        state: Sequence[Nest] | None = None,
        prev_action: Nest | None = None,
        prev_reward: Nest | None = None,
        info: object = None,
        *,
        input_dict: Mapping[str, Any] | None = None,
        episode: Episode | None = None,
        explore: bool | None = None,
        timestep: int | None = None,
        **kwargs: object,
    ) -> Decisions:
        if input_dict is None:
            input_dict = input_dict_of(obs, state, prev_action, prev_reward)
        batch = with_batch_axis(dict(input_dict))
        batch |= {} if info is None else {Columns.INFOS: [info]}
        actions, states, extra = self.compute_actions_from_input_dict(
            batch, explore=explore, timestep=timestep, episodes=episode and [episode]
        )
        action = actions[0] if isinstance(actions, list) else unbatch(actions)[0]
        return action, [x[0] for x in states or ()], tree.map_structure(lambda x: x[0], extra)

    def get_initial_state(self) -> list[Any]:
        return []

    def is_recurrent(self) -> bool:
        return self.num_state_tensors() > 0

    def num_state_tensors(self) -> int:
        return len(self.get_initial_state())

    def get_weights(self) -> Any:
        return {}

    def set_weights(self, weights: Mapping[str, Any]) -> None:
        """A policy without weights has nothing to set."""

    def get_state(self) -> dict[str, Any]:
        return {"weights": self.get_weights(), "global_timestep": self.global_timestep}

    def set_state(self, state: Mapping[str, Any]) -> None:
        self.set_weights(state["weights"])

    # Scripted policies call or `@override` these, which never did anything for them.

    def _create_exploration(self) -> None:
        return None

    def init_view_requirements(self) -> None:
        """A scripted policy always gets its previous action and reward."""

    def learn_on_batch(self, samples: SampleBatch) -> Any:
        raise NotImplementedError(str(no_member("Policy", "learn_on_batch", _NEW_WAY)))

    def compute_log_likelihoods(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} has no log-likelihoods.")

    def _get_dummy_batch_from_view_requirements(self, batch_size: int = 1) -> Any:
        raise NotImplementedError(str(no_member("Policy", "_get_dummy_batch", _NEW_WAY)))

    def __getattr__(self, name: str) -> Any:
        raise no_member("Policy", name, _NEW_WAY)
