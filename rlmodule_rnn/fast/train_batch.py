"""From episodes to the train batch, a column at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import tree
from ray.rllib.connectors import learner
from ray.rllib.connectors.connector_v2 import ConnectorV2
from ray.rllib.core import DEFAULT_MODULE_ID
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.rl_module import RLModule
from ray.rllib.env.multi_agent_episode import MultiAgentEpisode
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.env.utils.infinite_lookback_buffer import InfiniteLookbackBuffer
from ray.rllib.utils.numpy import convert_to_numpy
from ray.rllib.utils.spaces.space_utils import BatchedNdArray

from rlmodule_rnn._ray import Episodes, buffers, hooks
from rlmodule_rnn._util.nests import Nest, combine, map_leaves, stack
from rlmodule_rnn.fast.fusing import CannotFuse, ConnectorCall, FusedConnector, episode_key

_STATES = (Columns.STATE_IN, Columns.STATE_OUT)
#: RLlib's connectors treat each of these in a way of its own.
_SPECIAL = (*_STATES, Columns.INFOS, Columns.NEXT_OBS, Columns.SEQ_LENS)


def _agent_episodes(episodes: Episodes) -> list[Any]:
    found = list(ConnectorV2.single_agent_episode_iterator(episodes, False))
    if not all(map(len, found)):
        raise CannotFuse("an episode has no steps")
    return found


def _repeat_last(array: np.ndarray) -> np.ndarray:
    return np.concatenate([array, array[-1:]])


class AddBootstrapSteps(FusedConnector):
    """Gives each episode a step that holds its final observation and is not trained on."""

    job = "adding bootstrap steps"
    replaces = (learner.AddOneTsToEpisodesAndTruncate,)

    def run(self, batch: dict[str, Any], call: ConnectorCall) -> dict[str, Any]:
        _, episodes, shared_data, _ = call
        if batch:
            raise CannotFuse("the batch has columns already")
        singles = _agent_episodes(episodes)
        # Two chunks of one episode must not share a key.
        for i, episode in enumerate(episodes):
            if isinstance(episode, MultiAgentEpisode):
                episode.id_ += f"_{i}"
                for own in episode.agent_episodes.values():
                    own.multi_agent_episode_id = episode.id_
        masks, terminateds, truncateds = {}, {}, {}
        for i, own in enumerate(singles):
            own.id_ += f"_{i}"
            key, running = episode_key(own), [False] * (len(own) - 1)
            own.is_truncated = own.is_truncated or not own.is_terminated
            masks[key] = [True] * len(own) + [False]
            terminateds[key] = [*running, bool(own.is_terminated), False]
            truncateds[key] = [*running, bool(own.is_truncated), False]
            buffers.repeat_last_step(own, partial(map_leaves, _repeat_last))
        hooks.note_loss_mask(shared_data)
        return {
            Columns.LOSS_MASK: masks,
            Columns.TERMINATEDS: terminateds,
            Columns.TRUNCATEDS: truncateds,
        }


def _recorded(episode: SingleAgentEpisode) -> dict[str, Any]:
    """Column -> the episode's buffer for it."""
    extra = {k: v for k, v in episode.extra_model_outputs.items() if k not in _STATES}
    return extra | {
        Columns.OBS: episode.observations,
        Columns.ACTIONS: episode.actions,
        Columns.REWARDS: episode.rewards,
    }


def _steps(buffer: InfiniteLookbackBuffer, count: int) -> Any:
    data, first = buffers.contents(buffer)
    if isinstance(data, list) and not buffer.finalized:
        return stack(data[first : first + count])
    return map_leaves(lambda x: x[first : first + count], data)


def _added_steps(name: str, items: list[Any], count: int) -> Any:
    """What an earlier connector added for one episode, as separate items or as one batch."""
    leaves = tree.flatten(items[0]) if items else []
    if leaves and not isinstance(leaves[0], BatchedNdArray):
        if len(items) == count:
            return stack(items)
    elif len(items) == 1 and all(len(leaf) == count for leaf in leaves):
        return map_leaves(np.asarray, items[0])
    raise CannotFuse(f"the column {name!r} does not have one item for each step")


def _in_rows(pieces: Sequence[np.ndarray], width: int) -> np.ndarray:
    """`[rows, width, ...]`, where each piece starts a row, and zeros fill up its last one."""
    spans = [-(-len(piece) // width) * width for piece in pieces]
    dtype, shape = np.result_type(*{piece.dtype for piece in pieces}), pieces[0].shape[1:]
    padded, start = np.zeros((sum(spans), *shape), dtype), 0
    for piece, span in zip(pieces, spans, strict=True):
        padded[start : start + len(piece)] = piece
        start += span
    return padded.reshape(len(padded) // width, width, *shape)


def _row_states(episode: SingleAgentEpisode, initial: Nest, width: int) -> list[Any]:
    """The state before the first step of each row."""
    if (states := episode.extra_model_outputs.get(Columns.STATE_OUT)) is None:
        raise CannotFuse("an episode has not recorded its states")
    data, first = buffers.contents(states)
    if episode.t_started and not first:
        raise CannotFuse("an episode lacks the state from before it was cut")

    def before(step: int) -> Any:
        if episode.t_started + step == 0:
            return initial
        index = first + step - 1
        return map_leaves(lambda x: x[index], data) if states.finalized else data[index]

    return [before(step) for step in range(0, len(episode), width)]


class BuildTrainBatch(FusedConnector):
    job = "building the train batch"
    replaces = (
        learner.AddObservationsFromEpisodesToBatch,
        learner.AddColumnsFromEpisodesToTrainBatch,
        learner.AddTimeDimToBatchAndZeroPad,
        learner.AddStatesFromEpisodesToBatch,
        learner.AgentToModuleMapping,
        learner.BatchIndividualItems,
        learner.NumpyToTensor,
    )

    def run(self, batch: dict[str, Any], call: ConnectorCall) -> dict[str, Any]:
        rl_module, episodes, shared_data, _ = call
        for name, column in batch.items():
            if name in _SPECIAL or name in rl_module or not isinstance(column, dict):
                raise CannotFuse(f"a connector has added {name!r} to the batch")
        if not {Columns.LOSS_MASK, Columns.TERMINATEDS, Columns.TRUNCATEDS} <= batch.keys():
            raise CannotFuse("the episodes have no bootstrap steps")
        # In the order of the first column, as in RLlib.
        named = (key[2] for key in next(iter(batch.values())) if key[2:])
        by_module: dict[Any, list[Any]] = defaultdict(list, {name: [] for name in named})
        for own in _agent_episodes(episodes):
            by_module[DEFAULT_MODULE_ID if own.module_id is None else own.module_id].append(own)
        result = {
            name: self._columns(rl_module[name], batch, own) for name, own in by_module.items()
        }
        for name, columns in result.items():
            if Columns.SEQ_LENS in columns:
                hooks.note_padding(shared_data, name)
        return self.originals[-1](rl_module=rl_module, batch=result, episodes=episodes)

    def _columns(
        self, module: RLModule, batch: dict[str, Any], episodes: list[Any]
    ) -> dict[str, Any]:
        keys, lengths = list(map(episode_key, episodes)), list(map(len, episodes))
        module_id = keys[0][2:]
        pieces = {}
        for name, column in batch.items():
            if covered := [key for key in column if key[2:] == module_id]:
                if covered != keys:
                    raise CannotFuse(f"the column {name!r} does not follow the episodes")
                pairs = zip(keys, lengths, strict=True)
                pieces[name] = [_added_steps(name, column[key], count) for key, count in pairs]
        recorded = list(map(_recorded, episodes))
        if any(own.keys() != recorded[0].keys() for own in recorded):
            raise CannotFuse("the episodes have recorded different outputs")
        for name in recorded[0]:
            if name not in batch:
                pieces[name] = list(map(_steps, (own[name] for own in recorded), lengths))
        if not module.is_stateful():
            return {name: combine(np.concatenate, own) for name, own in pieces.items()}

        if (width := module.model_config.get("max_seq_len")) is None:
            raise CannotFuse("a module has state but no `max_seq_len`")
        columns = {
            name: combine(partial(_in_rows, width=width), own) for name, own in pieces.items()
        }
        columns[Columns.SEQ_LENS] = np.array(
            [min(width, count - start) for count in lengths for start in range(0, count, width)]
        )
        initial = convert_to_numpy(module.get_initial_state())
        columns[Columns.STATE_IN] = stack(
            [state for episode in episodes for state in _row_states(episode, initial, width)]
        )
        return columns
