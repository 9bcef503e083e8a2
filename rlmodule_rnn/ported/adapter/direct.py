"""Runs a `_forward` in the direct form with the safeguards that the general form has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

import torch
import tree
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn._util.nests import Nest
from rlmodule_rnn.modules.base import BaseModule, Batch
from rlmodule_rnn.ported.preprocessing import preprocess, restore_original_dimensions
from rlmodule_rnn.ported.views import InputDict, SeqLens, State, missing_column

#: Under this key, finished values travel to `compute_values` in place of the embeddings.
VALUES = "_values"
_NOT_BY_STEP = (Columns.STATE_IN, Columns.SEQ_LENS)


class OwnBatch(dict[str, Any]):
    """A checked copy of a batch, which notes the keys that are read."""

    def __init__(self, columns: Mapping[str, Any], read: set[str]) -> None:
        super().__init__(columns)
        self.read = read
        #: Made once, so that an edit in place shows in later reads, as it did.
        self.preprocessed: dict[str, Any] | None = None

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return super().__getitem__(key)

    def get(self, key: str, default: object = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def __missing__(self, key: str) -> Any:
        raise missing_column("The batch", key)


def old_views(model: BaseModule, obs: Nest, leading_axes: int) -> dict[str, Any]:
    """Preprocessed observations under the two keys that the old stack had for them."""
    if model.legacy_model_config.get("_disable_preprocessor_api"):
        return {"obs": obs, "obs_flat": obs}
    flat = obs
    if isinstance(obs, Tensor) and obs.ndim > leading_axes + 1:
        flat = obs.flatten(leading_axes)
    if model.restores_observations:
        obs = restore_original_dimensions(obs, model.obs_space)
    return {"obs": obs, "obs_flat": flat}


def preprocessed(model: BaseModule, batch: Batch) -> dict[str, Any]:
    if isinstance(batch, OwnBatch) and batch.preprocessed is not None:
        return batch.preprocessed
    obs = batch[Columns.OBS]
    if not model._boundary.raw_obs:
        obs = preprocess(obs, model.observation_space)
    views = old_views(model, obs, leading_axes=1 + model._has_time_axis)
    if isinstance(batch, OwnBatch):
        batch.preprocessed = views
    return views


def state_keys(model: BaseModule) -> list[str]:
    state = type(model).get_initial_state(model)
    if not isinstance(state, Mapping) or any(isinstance(x, Mapping) for x in state.values()):
        raise TypeError(
            f"{type(model).__name__}.get_initial_state must return a flat dict of tensors."
        )
    return list(state)


def call_forward(
    model: BaseModule,
    columns: Mapping[str, Any],
    state: dict[str, Tensor],
    seq_lens: SeqLens,
    read: set[str],
    is_preprocessed: bool = False,
    forward: Callable[..., Any] | None = None,
) -> tuple[OwnBatch, dict[str, Any]]:
    """The class's own `_forward`. `columns` have a time axis only if there is state."""
    batch = OwnBatch({**columns, Columns.STATE_IN: state, Columns.SEQ_LENS: seq_lens}, read)
    if is_preprocessed:
        batch.preprocessed = dict(columns)
    model.__dict__["_has_time_axis"] = bool(state)
    outputs = dict(forward(batch) if forward else type(model)._forward(model, batch))
    if state and outputs.get(Columns.STATE_OUT, {}).keys() != state.keys():
        raise ValueError(
            f"{type(model).__name__}._forward must return a dict with the keys {list(state)} "
            f"under {Columns.STATE_OUT!r}, as `get_initial_state` does."
        )
    return batch, outputs


def guard(model: BaseModule) -> None:
    """Send every call from outside through the boundary.

    That calls the class's own methods or, under one of the old wrappers, the wrapper's `forward`.
    """
    guards: dict[str, Callable[..., object]] = {
        "_forward": _forward,
        "compute_values": _compute_values,
        "get_initial_state": _initial_state,
    }
    # Not through `setattr`: a renamed layer may still be registered under one of these names.
    model.__dict__.update({name: partial(method, model) for name, method in guards.items()})


def _forward(model: BaseModule, batch: Batch, **kwargs: object) -> dict[str, Any]:
    if isinstance(batch, OwnBatch):
        return type(model)._forward(model, batch, **kwargs)
    return model._boundary.run(model, batch, torch.is_grad_enabled())


def _compute_values(model: BaseModule, batch: Batch, embeddings: object = None) -> Tensor:
    if isinstance(batch, OwnBatch):
        return type(model).compute_values(model, batch, embeddings)
    if isinstance(embeddings, dict) and VALUES in embeddings:
        return embeddings[VALUES]
    if embeddings is None or not model._is_direct:
        return model.run_value_function(batch, embeddings)
    return model._boundary.values_from(model, batch, embeddings)


def _initial_state(model: BaseModule) -> dict[str, Tensor]:
    tensors = model.state_as_dict(model.initial_state_list()).values()
    return dict(zip(model._boundary.initial_state, tensors, strict=True))


def as_legacy_forward(
    model: BaseModule,
    input_dict: Batch,
    state: State,
    seq_lens: SeqLens,
    forward: Callable[..., Any] | None = None,
) -> tuple[Tensor, list[Any]]:
    """Answer the old call `part(input_dict, state, seq_lens)` with the class's `_forward`."""
    columns = {
        key: value
        for key, value in dict.items(cast(dict, input_dict))
        if key != "seq_lens" and not key.startswith("state_in_")
    }
    keys = state_keys(model)[: len(state)] if state else []
    seq_lens = None if seq_lens is None else torch.as_tensor(seq_lens)
    if keys:
        shape = (state[0].shape[0], -1)
        columns = tree.map_structure(
            lambda x: x.unflatten(0, shape) if isinstance(x, Tensor) else x, columns
        )
    read: set[str] = getattr(input_dict, "accessed_keys", set())
    named = dict(zip(keys, state, strict=True)) if keys else {}
    batch, outputs = call_forward(model, columns, named, seq_lens, read, True, forward)
    model.__dict__["_last_call"] = batch, outputs.get(Columns.EMBEDDINGS)
    logits = outputs[Columns.ACTION_DIST_INPUTS]
    if not keys:
        return logits, []
    return logits.reshape(_rows_in(batch), -1), [outputs[Columns.STATE_OUT][key] for key in keys]


def as_legacy_value_function(model: BaseModule) -> Tensor:
    if "_last_call" not in vars(model):
        raise RuntimeError(f"Call {type(model).__name__} before its `value_function`.")
    return _old_values(model, *model._last_call)


def _old_values(model: BaseModule, batch: OwnBatch, embeddings: object) -> Tensor:
    values = type(model).compute_values(model, batch, embeddings)
    if not batch[Columns.STATE_IN]:
        return values
    return values.reshape(-1) if values.numel() == _rows_in(batch) else values


def _rows_in(batch: Batch) -> int:
    has_state = bool(batch[Columns.STATE_IN])
    columns = [x for key, x in dict.items(cast(dict, batch)) if key not in _NOT_BY_STEP]
    first = next(x for x in tree.flatten(columns) if isinstance(x, Tensor))
    return first.shape[: 1 + has_state].numel()


def as_input_dict(model: BaseModule, batch: Batch) -> InputDict:
    own = dict.items(cast(dict, batch))
    columns = {key: x for key, x in own if key not in _NOT_BY_STEP} | preprocessed(model, batch)
    if state := batch[Columns.STATE_IN]:
        columns = tree.map_structure(
            lambda x: x.flatten(0, 1) if isinstance(x, Tensor) else x, columns
        )
        columns |= {f"state_in_{i}": x for i, x in enumerate(state.values())}
        columns[Columns.SEQ_LENS] = batch[Columns.SEQ_LENS]
    return InputDict(columns, _rows_in(batch), getattr(batch, "read", set()))


class LastCall:
    """Gives the values of a nested model's latest call, whatever it is called with afterwards."""

    def __init__(self, model: BaseModule) -> None:
        batch, embeddings = vars(model).get("_last_call", (None, None))
        if embeddings is not None and "value_function" not in vars(model):
            self.values = partial(_old_values, model, batch, embeddings)
            return
        try:
            found = model.value_function()
        except Exception as error:  # It may never be asked.
            self.values = partial(_raise, error)
        else:
            self.values = partial(lambda x: x, found)


def _raise(error: Exception) -> Tensor:
    raise error
