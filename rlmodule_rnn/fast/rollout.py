"""From episodes to the module's inputs and from its outputs to the envs, for all envs at once."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import tree
from gymnasium import spaces
from ray.rllib.connectors import env_to_module, module_to_env
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import (
    BatchedNdArray,
    clip_action,
    get_base_struct_from_space,
    unsquash_action,
)

from rlmodule_rnn._ray import Episodes, buffers, hooks
from rlmodule_rnn._util.nests import Array, Nest, map_leaves, stack, unstack
from rlmodule_rnn.fast.fusing import CannotFuse, ConnectorCall, FusedConnector, Notices, episode_key
from rlmodule_rnn.modules.base import BaseModule


def _to_numpy(x: Array) -> np.ndarray:
    """A copy in the types that RLlib stores."""
    array = x.numpy(force=True) if isinstance(x, torch.Tensor) else np.asarray(x)
    if array.dtype.kind == "f":
        return array.astype(np.float32)
    return array.astype(np.int32) if array.dtype == np.int64 else array.copy()


def _one_item_each(name: str, column: object, keys: Sequence[Any]) -> list[Any]:
    """What earlier connectors put into a column for these episodes; nothing if it is not theirs."""
    if not isinstance(column, dict) or not all(type(key) is tuple for key in column):
        raise CannotFuse(f"a connector added the column {name!r} without naming episodes")
    entries = [column[key] for key in keys if key in column]
    if entries and (
        len(entries) != len(keys)
        or any(len(entry) != 1 for entry in entries)
        or type(entries[0][0]) is list
        or any(isinstance(leaf, BatchedNdArray) for leaf in tree.flatten(entries[0][0]))
    ):
        raise CannotFuse(f"the column {name!r} does not have one item for each episode")
    return [entry[0] for entry in entries]


class GatherInputs(FusedConnector):
    job = "batching the module's inputs"
    replaces = (
        env_to_module.AddObservationsFromEpisodesToBatch,
        env_to_module.AddTimeDimToBatchAndZeroPad,
        env_to_module.AddStatesFromEpisodesToBatch,
        env_to_module.AgentToModuleMapping,
        env_to_module.BatchIndividualItems,
        env_to_module.NumpyToTensor,
    )

    def __init__(self, originals: Sequence[Any], notices: Notices) -> None:
        super().__init__(originals, notices)
        self._initial_states: dict[int, Any] = {}
        self._device = hooks.device_of(originals[-1])

    def run(self, batch: dict[str, Any], call: ConnectorCall) -> dict[str, Any]:
        rl_module, episodes, shared_data, _ = call
        if Columns.STATE_IN in batch:
            raise CannotFuse("a connector supplies the state")
        if not isinstance(episodes[0], MultiAgentEpisode):
            inputs = self._inputs(rl_module, batch, episodes)
            hooks.note_rows(shared_data, [e.id_ for e in episodes], rl_module.is_stateful())
            return inputs

        acting = defaultdict(list)
        for episode in episodes:
            for agent in episode.get_agents_that_stepped():
                if not (own := episode.agent_episodes[agent]).is_done:
                    acting[own.module_id].append(own)
        inputs = {name: self._inputs(rl_module[name], batch, own) for name, own in acting.items()}
        rows = {name: [episode_key(e)[:2] for e in own] for name, own in acting.items()}
        hooks.note_rows(shared_data, rows, any(rl_module[name].is_stateful() for name in acting))
        return inputs

    def _inputs(
        self, module: RLModule, batch: dict[str, Any], episodes: Sequence[Any]
    ) -> dict[str, Any]:
        keys = [episode_key(episode) for episode in episodes] if batch else []
        items = {name: _one_item_each(name, column, keys) for name, column in batch.items()}
        if Columns.OBS not in batch:
            items[Columns.OBS] = [buffers.latest(episode.observations) for episode in episodes]
        states = None
        if module.is_stateful():
            states = stack([self._state(module, episode) for episode in episodes])
        return self.tensors({name: stack(x) for name, x in items.items() if x}, states)

    def tensors(self, columns: dict[str, Any], states: Nest | None) -> dict[str, Any]:
        """The module's batch, which shares the memory of these arrays."""
        if states is None:
            return map_leaves(self._to_tensor, columns)
        inputs = map_leaves(self._to_steps, columns)
        inputs[Columns.STATE_IN] = map_leaves(self._to_tensor, states)
        return inputs

    def _state(self, module: RLModule, episode: SingleAgentEpisode) -> Any:
        if episode.t and (states := episode.extra_model_outputs.get(Columns.STATE_OUT)) is not None:
            return buffers.latest(states)
        return self.initial_state(module)

    def initial_state(self, module: RLModule) -> Any:
        # Another module might draw its initial state at random.
        if id(module) not in self._initial_states or not isinstance(module, BaseModule):
            self._initial_states[id(module)] = convert_to_numpy(module.get_initial_state())
        return self._initial_states[id(module)]

    def _to_steps(self, array: np.ndarray) -> Any:
        return self._to_tensor(array[:, None])

    def _to_tensor(self, array: np.ndarray) -> Any:
        if array.dtype.kind in "OU":
            return array
        tensor = torch.from_numpy(array.astype(np.float32) if array.dtype == np.float64 else array)
        return tensor if self._device is None else tensor.to(self._device)


class ScatterOutputs(FusedConnector):
    job = "handing out the module's outputs"
    replaces = (
        module_to_env.GetActions,
        module_to_env.TensorToNumpy,
        module_to_env.UnBatchToIndividualItems,
        module_to_env.ModuleToAgentUnmapping,
        module_to_env.RemoveSingleTsTimeRankFromBatch,
        module_to_env.NormalizeAndClipActions,
        module_to_env.ListifyDataForVectorEnv,
    )

    def __init__(self, originals: Sequence[Any], notices: Notices) -> None:
        super().__init__(originals, notices)
        self._get_actions, self._bounds = originals[0], originals[-2]
        self._space = get_base_struct_from_space(self._bounds.input_action_space)
        self._has_box = any(isinstance(leaf, spaces.Box) for leaf in tree.flatten(self._space))
        self._converts = self._bounds.normalize_actions or self._bounds.clip_actions

    def run(self, batch: dict[str, Any], call: ConnectorCall) -> dict[str, Any]:
        rl_module, episodes, shared_data, explore = call
        rows, has_time = hooks.noted_rows(shared_data)
        if rows is None:
            raise CannotFuse("no connector has noted which episode each row belongs to")
        if isinstance(rows, list) and len(set(rows)) != len(rows):
            raise CannotFuse("an episode has several rows")
        batch = self._get_actions(
            rl_module=rl_module, batch=batch, episodes=episodes, explore=explore
        )
        if isinstance(rows, list):
            return self._for_one_agent(self._arrays(batch, has_time), len(rows))

        place = {episode.id_: i for i, episode in enumerate(episodes)}
        columns: dict[str, list[dict[Any, Any]]] = defaultdict(lambda: [{} for _ in episodes])
        for name, outputs in batch.items():
            arrays = self._arrays(outputs, has_time and rl_module[name].is_stateful())
            for column, array in arrays.items():
                items = unstack(array, len(rows[name]))
                for (episode_id, agent), item in zip(rows[name], items, strict=True):
                    columns[column][place[episode_id]][agent] = item
        if self._converts:
            columns[Columns.ACTIONS_FOR_ENV] = [
                {agent: self._for_env(action, self._space[agent]) for agent, action in own.items()}
                for own in columns[Columns.ACTIONS]
            ]
        return dict(columns)

    def _arrays(self, outputs: dict[str, Any], has_time: bool) -> dict[str, Any]:
        def without_time(x: Array) -> np.ndarray:
            return _to_numpy(x).squeeze(1)

        return {
            name: map_leaves(
                without_time if has_time and name != Columns.STATE_OUT else _to_numpy, value
            )
            for name, value in outputs.items()
        }

    def decisions(
        self, module: RLModule, outputs: dict[str, Any], episodes: Episodes, explore: bool
    ) -> dict[str, Any]:
        """A single agent's outputs with its actions, as arrays without a time axis."""
        outputs = self._get_actions(
            rl_module=module, batch=outputs, episodes=episodes, explore=explore
        )
        return self._arrays(outputs, module.is_stateful())

    def take_env_actions(self, arrays: dict[str, Any]) -> Any:
        """The actions for a single agent's envs, which are no longer among `arrays` afterwards."""
        given = arrays.pop(Columns.ACTIONS_FOR_ENV, arrays[Columns.ACTIONS])
        return self._for_env(arrays[Columns.ACTIONS], self._space) if self._converts else given

    def _for_one_agent(self, arrays: dict[str, Any], count: int) -> dict[str, Any]:
        # The vector env takes actions as a batch.
        batched = {Columns.ACTIONS_FOR_ENV: self.take_env_actions(arrays)}
        batched[Columns.ACTIONS] = arrays.pop(Columns.ACTIONS)
        return batched | {name: unstack(x, count) for name, x in arrays.items()}

    def _for_env(self, actions: Nest, space: object) -> Any:
        # A copy, since an env may change its action in place.
        if not isinstance(actions, np.generic):
            actions = map_leaves(lambda x: x.copy(), actions)
        if not self._has_box:
            return actions
        return (unsquash_action if self._bounds.normalize_actions else clip_action)(actions, space)
