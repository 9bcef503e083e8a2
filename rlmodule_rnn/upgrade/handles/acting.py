"""One batch of decisions from a module, with the inputs and outputs that an old policy had."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core import Columns
from ray.rllib.core.rl_module import RLModule
from torch import Tensor

from rlmodule_rnn._util.nests import Nest, map_leaves
from rlmodule_rnn._util.spaces import CATEGORICAL, leaf_spaces, leaf_values, nest_values
from rlmodule_rnn.modules import q_learning
from rlmodule_rnn.modules.base import BaseModule, eval_mode
from rlmodule_rnn.ported import views
from rlmodule_rnn.ported.adapter.unroll import shaped_like, values_of
from rlmodule_rnn.ported.memory import Attention
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.ported.preprocessing import preprocess, processed_shape
from rlmodule_rnn.upgrade.envs.spaces import unfiltered
from rlmodule_rnn.upgrade.handles.policy import Decisions, as_array, states_in

_ARGUMENTS = {"prev_actions": "prev_action", "prev_rewards": "prev_reward"}


def spaces_of(module: RLModule) -> tuple[Any, Any]:
    """The env's own. Legacy code may edit the module's attributes."""
    arguments = module.get_ctor_args_and_kwargs()[1]
    return unfiltered(arguments["observation_space"]), arguments["action_space"]


def newest_steps(module: RLModule, state: list[Any], axis: int) -> list[Any]:
    """A state that went in as a window of steps came out as the newest step alone."""
    owner = getattr(vars(module).get("forward"), "__self__", None)
    is_window = getattr(owner, "is_window", {})
    index = (*[slice(None)] * axis, -1)
    return [
        x[index] if is_window.get(i) or isinstance(owner, Attention) else x
        for i, x in enumerate(state)
    ]


def _tensor(value: Nest) -> Tensor:
    tensor = torch.as_tensor(np.array(as_array(value)))  # A copy: models edit their inputs.
    if tensor.dtype == torch.int32:
        return tensor.long()
    return tensor.float() if tensor.is_floating_point() else tensor


def _column(value: Nest) -> Any:
    """A list holds the rows."""
    if isinstance(value, list) and value and isinstance(value[0], (dict, tuple)):
        value = tree.map_structure(lambda *rows: np.stack(list(map(as_array, rows))), *value)
    elif isinstance(value, list):
        value = np.stack(list(map(as_array, value)))
    return map_leaves(_tensor, value)


def _observations(module: PortedModule, obs: Nest) -> Any:
    """A policy took preprocessed observations. Raw ones are told apart by their shape."""
    space = spaces_of(module)[0]
    if module._boundary.raw_obs:
        return obs
    is_one_hot = isinstance(space, CATEGORICAL)
    if not isinstance(obs, Tensor) or (is_one_hot and obs.shape[1:] != processed_shape(space)):
        return preprocess(obs, space)
    if obs.shape[1:] != processed_shape(space):
        raise ValueError(
            f"Each observation has the shape {tuple(obs.shape[1:])}, but the policy takes "
            f"{processed_shape(space)}."
        )
    return obs.float() if space.dtype is None or space.dtype.kind == "f" or is_one_hot else obs


def _checked_state(module: PortedModule, states: list[Any], rows: int) -> list[Tensor]:
    initial = list(module._boundary.initial_state.values())
    if len(states) < len(initial):
        raise ValueError(
            f"{type(module).__name__} has memory, so pass its state: `policy.get_initial_state()` "
            "at an episode's start, and then the state that each call returns."
        )
    given = [_column(x) for x in states[: len(initial)]]
    for x, first in zip(given, initial, strict=True):
        if x.numel() != rows * first.numel():
            raise ValueError(
                f"A part of the state has the shape {tuple(x.shape[1:])}, but the policy takes "
                f"{tuple(first.shape)}."
            )
    return [x.reshape(rows, *y.shape).to(y.dtype) for x, y in zip(given, initial, strict=True)]


def _run_port(module: PortedModule, input_dict: Mapping[str, Any]) -> tuple[Tensor, list[Any], Any]:
    boundary, device = module._boundary, next(module.parameters(), torch.empty(0)).device
    wanted = (key for key in input_dict if key != Columns.INFOS and not key.startswith("state_in"))
    columns = {key: _column(input_dict[key]) for key in wanted}
    columns[Columns.OBS] = _observations(module, columns[Columns.OBS])
    for name in boundary.read & boundary.views.keys() - columns.keys():
        how = f"`{_ARGUMENTS[name]}=`" if name in _ARGUMENTS else "it in `input_dict`"
        raise ValueError(f"{type(module).__name__} reads {name!r}. Pass {how}, zeros at the start.")
    actions = columns.get("prev_actions", torch.empty(0))
    if not (boundary.raw_actions or isinstance(actions, Tensor)):
        columns["prev_actions"] = views.flatten_actions(actions, boundary.action_space)
    if "prev_rewards" in columns:
        columns["prev_rewards"] = columns["prev_rewards"].float()
    rows = len(tree.flatten(columns[Columns.OBS])[0])
    state = _checked_state(module, states_in(input_dict), rows)
    if state:
        columns |= {f"state_in_{i}": x for i, x in enumerate(state)}
        columns[Columns.SEQ_LENS] = torch.ones(rows, dtype=torch.long)
    columns, state = map_leaves(lambda x: x.to(device), (columns, state))

    inputs, name = views.InputDict(columns, rows, set()), type(module).__name__
    logits, state_out = module(inputs, list(state), columns.get(Columns.SEQ_LENS))
    logits = module._as_logits(logits)
    logits, state_out = logits.reshape(rows, -1), shaped_like(state, state_out, name)
    state_out = newest_steps(module, state_out, axis=1)
    if boundary.q_heads:
        return boundary.q_heads.q_values(module, logits)[0], state_out, None
    return logits, state_out, values_of(module.value_function, name, (rows,))


def run_module(module: RLModule, input_dict: Mapping[str, Any]) -> tuple[Tensor, list[Any], Any]:
    """The inputs of the action distribution, the next state, and the values or None."""
    with torch.no_grad(), eval_mode(module):
        if isinstance(module, PortedModule):
            return _run_port(module, input_dict)
        if isinstance(module, BaseModule) or module.is_stateful():
            raise NotImplementedError(
                f"{type(module).__name__} was not written for the old stack, so `compute_actions` "
                "and `compute_single_action` cannot run it. Use `rlmodule_rnn.Agent(algorithm)`."
            )
        outputs = module.forward_exploration({Columns.OBS: _column(input_dict[Columns.OBS])})
        return outputs[Columns.ACTION_DIST_INPUTS], [], None


def log_likelihoods(module: RLModule, input_dict: Mapping[str, Any], actions: Nest) -> Tensor:
    logits = run_module(module, input_dict)[0]
    return module.get_exploration_action_dist_cls().from_logits(logits).logp(_column(actions))


def decide(
    module: RLModule, input_dict: Mapping[str, Any], explore: bool, env_steps: int | None
) -> Decisions:
    logits, state, values = run_module(module, input_dict)
    extra = {Columns.ACTION_DIST_INPUTS: logits, Columns.ACTION_LOGP: logits.new_zeros(len(logits))}
    if getattr(module, "learns_q_values", False):
        q_learning.add_actions(module, extra, explore, env_steps)
        actions, extra["q_values"] = extra.pop(Columns.ACTIONS), logits
    else:
        distribution = module.get_exploration_action_dist_cls().from_logits(logits)
        actions = (distribution if explore else distribution.to_deterministic()).sample()
        if explore:
            extra[Columns.ACTION_LOGP] = distribution.logp(actions)
        elif type(distribution).__name__ == "TorchSquashedGaussian":
            actions = actions.tanh()  # RLlib leaves the mean unsquashed.
    extra["action_prob"] = extra[Columns.ACTION_LOGP].exp()
    extra |= {} if values is None else {Columns.VF_PREDS: values}
    space = spaces_of(module)[1]
    pairs = zip(leaf_spaces(space), leaf_values(space, actions), strict=True)
    leaves = [as_array(x).reshape(-1, *leaf.shape) for leaf, x in pairs]
    return nest_values(space, leaves), list(map(as_array, state)), map_leaves(as_array, extra)
