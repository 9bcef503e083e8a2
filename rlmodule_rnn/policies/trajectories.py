"""One agent's piece of an episode as the old `SampleBatch`, and that batch's way to the learner."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from ray.rllib.env.single_agent_episode import SingleAgentEpisode
from ray.rllib.policy.sample_batch import SampleBatch

from rlmodule_rnn._ray import buffers
from rlmodule_rnn._util.nests import Nest, combine, map_leaves, stack, unstack
from rlmodule_rnn._util.spaces import zeros_of
from rlmodule_rnn.connectors.history import latest_window
from rlmodule_rnn.modules.base import eval_mode
from rlmodule_rnn.modules.history import HISTORY
from rlmodule_rnn.policies.model import as_tensors, rows_in

if TYPE_CHECKING:
    from rlmodule_rnn.policies.base import TorchPolicy

#: The column of an episode, and of a train batch, that holds all post-processed ones.
POSTPROCESSED = "postprocessed"
AGENT_INDEX, UNROLL_ID, ACTION_PROB = "agent_index", "unroll_id", "action_prob"
_BLANK_STEPS = 4


def _as_arrays(nest: Nest) -> Any:
    return map_leaves(lambda x: x.numpy(force=True) if torch.is_tensor(x) else np.asarray(x), nest)


def all_of(items: Any) -> Any:
    """An episode's getter gives a list while it runs, and arrays once it has been sampled."""
    return stack(items) if isinstance(items, list) else map_leaves(np.array, items)


def _joined(*parts: Nest) -> Any:
    return combine(np.concatenate, parts)


def _one(value: Nest) -> Any:
    return map_leaves(lambda x: np.asarray(x)[None], value)


def bookkeeping(episode: SingleAgentEpisode) -> dict[str, Any]:
    """The columns that do not depend on the module."""
    count = len(episode)
    is_last = np.arange(count) == count - 1
    number = int((episode.multi_agent_episode_id or episode.id_)[:15], 16)
    return {
        Columns.REWARDS: np.array(episode.get_rewards(), np.float32),
        Columns.TERMINATEDS: is_last & episode.is_terminated,
        Columns.TRUNCATEDS: is_last & episode.is_truncated,
        Columns.INFOS: np.array(episode.get_infos()[1:], object),
        Columns.T: episode.t_started + np.arange(count),
        Columns.EPS_ID: np.full(count, number),
    }


def trajectory_of(
    policy: TorchPolicy, episode: SingleAgentEpisode, last_obs: Nest | None = None
) -> tuple[SampleBatch, dict[str, Any]]:
    """Also what the model would get next. `last_obs` is for one that no connector has seen yet."""
    module, count = policy._module, len(episode)
    outputs = episode.get_extra_model_outputs
    last_obs = episode.get_observations(-1) if last_obs is None else last_obs
    steps = {
        Columns.OBS: _joined(all_of(episode.get_observations(slice(0, count))), _one(last_obs))
    }
    if module.history_length:
        steps[HISTORY] = _joined(all_of(outputs(HISTORY)), _one(latest_window(module, episode)))
    state = {}
    if initial := _as_arrays(module._boundary.initial_state):
        before = _before(episode, outputs, Columns.STATE_OUT) if episode.t_started else initial
        after = all_of(outputs(Columns.STATE_OUT))
        state = {
            key: _joined(_one(before[key]), after[key]).astype(x.dtype)
            for key, x in initial.items()
        }
    columns = bookkeeping(episode) | {
        Columns.ACTIONS: all_of(episode.get_actions()),
        Columns.ACTION_DIST_INPUTS: all_of(outputs(Columns.ACTION_DIST_INPUTS)),
        Columns.ACTION_LOGP: all_of(outputs(Columns.ACTION_LOGP)),
    }
    earlier = None
    if episode.t_started:
        earlier = _before(episode, episode.get_actions), _before(episode, episode.get_rewards)
    return _trajectory(policy, steps, state, columns, earlier)


def _before(episode: SingleAgentEpisode, get: Any, *key: str) -> Any:
    return get(*key, -1, neg_index_as_lookback=True)


def blank_trajectory(policy: TorchPolicy) -> SampleBatch:
    """Zeros, also in each column that only a view requirement declares."""
    module, boundary = policy._module, policy._module._boundary

    def repeated(value: Nest, count: int = _BLANK_STEPS + 1) -> Any:
        return map_leaves(lambda x: np.repeat(np.asarray(x)[None], count, 0), value)

    window = module.history_length.zeros(boundary.obs_space, boundary.action_space)
    steps = repeated({Columns.OBS: zeros_of(boundary.obs_space), HISTORY: window})
    step = {
        **dict.fromkeys((Columns.REWARDS, Columns.ACTION_LOGP), np.float32(0)),
        **dict.fromkeys((Columns.TERMINATEDS, Columns.TRUNCATEDS), False),
        **dict.fromkeys((Columns.T, Columns.EPS_ID), 0),
        Columns.ACTIONS: zeros_of(boundary.action_space),
        Columns.ACTION_DIST_INPUTS: np.zeros(boundary.logits_width, np.float32),
    }
    columns = repeated(step, _BLANK_STEPS) | {Columns.INFOS: np.zeros(_BLANK_STEPS)}
    state = repeated(_as_arrays(boundary.initial_state))
    batch, policy._following = _trajectory(policy, steps, state, columns, None, is_blank=True)
    for name, view in policy.view_requirements.items():
        if name not in batch and not name.startswith("state_"):
            batch[name] = repeated(zeros_of(view.space), _BLANK_STEPS)
    return batch


def _trajectory(
    policy: TorchPolicy,
    steps: dict[str, Any],
    state: dict[str, np.ndarray],
    columns: dict[str, Any],
    earlier: tuple[Nest, float] | None,
    is_blank: bool = False,
) -> tuple[SampleBatch, dict[str, Any]]:
    """`steps` and `state` have one more row than `columns`. `earlier` is an action and a reward."""
    module, boundary = policy._module, policy._module._boundary
    # Each step is a row of its own, as it was in the rollout.
    rows = as_tensors(map_leaves(lambda x: x[:, None], steps), policy.device)
    if state and not is_blank:
        policy.model.prepare_for(rows | {Columns.STATE_IN: as_tensors(state, policy.device)})
    action, reward = earlier or (zeros_of(boundary.action_space), 0.0)
    actions = map_leaves(torch.as_tensor, _joined(_one(action), columns[Columns.ACTIONS]))
    inputs = {
        "prev_actions": _as_arrays(boundary.converted("actions", actions)),
        "prev_rewards": np.append(np.float32(reward), columns[Columns.REWARDS]),
        **map_leaves(lambda x: x[:, 0], _as_arrays(boundary.old_inputs(rows))),
        **{f"state_in_{i}": x for i, x in enumerate(state.values())},
    }
    count = rows_in(inputs) - 1
    now, later = (
        map_leaves(lambda x: x[:-1].copy(), inputs),
        map_leaves(lambda x: x[1:].copy(), inputs),
    )
    following = map_leaves(itemgetter(slice(-1, None)), inputs)
    if state:
        now[Columns.SEQ_LENS], following[Columns.SEQ_LENS] = np.ones(count, int), np.ones(1, int)
    columns = columns | {
        Columns.ACTIONS: later["prev_actions"],
        Columns.NEXT_OBS: later[Columns.OBS],
    }
    columns |= {f"state_out_{i}": later[f"state_in_{i}"] for i in range(len(state))}
    columns |= {
        ACTION_PROB: np.exp(columns[Columns.ACTION_LOGP]),
        AGENT_INDEX: np.zeros(count, int),
    }
    columns[UNROLL_ID] = columns[Columns.EPS_ID] + columns[Columns.T][0]
    with torch.no_grad(), eval_mode(module):
        columns |= now | _extra_outputs(policy, now, columns, is_blank)
    return SampleBatch(columns | _shifted_views(policy, columns)), following


def _extra_outputs(
    policy: TorchPolicy, inputs: dict[str, Any], columns: dict[str, Any], is_blank: bool
) -> dict[str, Any]:
    """Rollouts of the new stack keep none, so the steps are run again with the same weights."""
    batch = policy._lazy_tensor_dict(inputs)
    logits, _ = policy.model(batch)
    distribution = policy.dist_class(logits.clone(), policy.model)
    distribution.last_sample = as_tensors(columns[Columns.ACTIONS], policy.device)
    state = [column for key, column in batch.items() if key.startswith("state_in_")]
    found = _as_arrays(dict(policy.extra_action_out(batch, state, policy.model, distribution)))
    if found.keys() - {Columns.VF_PREDS} and not is_blank:
        acted, again = columns[Columns.ACTION_DIST_INPUTS], _as_arrays(logits)
        if not np.allclose(again, acted, 1e-2, 1e-2, equal_nan=True):
            raise ValueError(
                f"{type(policy._module).__name__} gives other outputs each time, so "
                f"`extra_action_out` cannot give the {sorted(found)} that it acted on. Make what "
                "it draws a part of the action."
            )
    return found


def _shifted_views(policy: TorchPolicy, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Those that only training can have, such as the next action. They are zero beyond the ends."""
    views = {}
    for name, view in policy.view_requirements.items():
        if name not in columns and isinstance(column := columns.get(view.data_col), np.ndarray):
            places = np.arange(len(column))[:, None] + view.shift_arr
            inside = (places >= 0) & (places < len(column))
            taken = np.concatenate([column, np.zeros_like(column[:1])])[
                np.where(inside, places, -1)
            ]
            views[name] = taken[:, 0] if isinstance(view.shift, int) else taken
    return views


def attach(episode: SingleAgentEpisode, batch: Mapping[str, Any]) -> None:
    """As a model output, which RLlib pads and batches with the rest."""
    columns = {}
    for name, column in batch.items():
        if name in (Columns.SEQ_LENS, Columns.INFOS) or name.startswith(
            ("state_in_", "state_out_")
        ):
            continue
        column = _as_arrays(stack(column) if isinstance(column, list) else column)
        leaves = tree.flatten(column)
        if any(leaf.shape[:1] != (len(episode),) for leaf in leaves):
            raise ValueError(
                f"After post-processing, {name!r} has the shape {leaves[0].shape}, but the "
                f"trajectory has {len(episode)} steps. The new stack needs one row for each."
            )
        if all(leaf.dtype.kind in "biuf" for leaf in leaves):
            columns[name] = column
    data = columns if episode.is_numpy else unstack(columns, len(episode))
    buffers.add_output(episode, POSTPROCESSED, data)
