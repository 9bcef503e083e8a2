"""Runs a `_forward` in the direct form with the safeguards that the general form has."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
import tree
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn.modules.base import Batch, eval_mode
from rlmodule_rnn.ported.preprocessing import preprocess, restore_original_dimensions
from rlmodule_rnn.ported.views import missing_column

#: Under this key, finished values travel to `compute_values` in place of the embeddings.
VALUES = "_values"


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

    def get(self, key: str, default: Any = None) -> Any:
        self.read.add(key)
        return super().get(key, default)

    def __missing__(self, key: str) -> Any:
        raise missing_column("The batch", key)


def old_views(model: Any, obs: Any, leading_axes: int) -> dict[str, Any]:
    """Preprocessed observations under the two keys that the old stack had for them."""
    if model.legacy_model_config.get("_disable_preprocessor_api"):
        return {"obs": obs, "obs_flat": obs}
    is_deep = isinstance(obs, Tensor) and obs.ndim > leading_axes + 1
    flat = obs.flatten(leading_axes) if is_deep else obs
    if model.restores_observations:
        obs = restore_original_dimensions(obs, model.obs_space)
    return {"obs": obs, "obs_flat": flat}


def preprocessed(model: Any, batch: Batch) -> dict[str, Any]:
    if isinstance(batch, OwnBatch) and batch.preprocessed is not None:
        return batch.preprocessed
    obs = batch[Columns.OBS]
    if not model._boundary.raw_obs:
        obs = preprocess(obs, model.observation_space)
    views = old_views(model, obs, leading_axes=1 + model._has_time_axis)
    if isinstance(batch, OwnBatch):
        batch.preprocessed = views
    return views


def state_keys(model: Any) -> list[str]:
    state = type(model).get_initial_state(model)
    if not isinstance(state, Mapping) or any(isinstance(x, Mapping) for x in state.values()):
        raise TypeError(
            f"{type(model).__name__}.get_initial_state must return a flat dict of tensors."
        )
    return list(state)


def call_forward(
    model: Any,
    columns: Mapping[str, Any],
    state: dict[str, Tensor],
    seq_lens: Any,
    read: set[str],
    is_preprocessed: bool = False,
) -> tuple[OwnBatch, dict[str, Any]]:
    """The class's own `_forward`. `columns` have a time axis only if there is state."""
    batch = OwnBatch({**columns, Columns.STATE_IN: state, Columns.SEQ_LENS: seq_lens}, read)
    if is_preprocessed:
        batch.preprocessed = dict(columns)
    vars(model)["_has_time_axis"] = bool(state)
    outputs = dict(type(model)._forward(model, batch))
    if state and outputs.get(Columns.STATE_OUT, {}).keys() != state.keys():
        raise ValueError(
            f"{type(model).__name__}._forward must return a dict with the keys {list(state)} "
            f"under {Columns.STATE_OUT!r}, as `get_initial_state` does."
        )
    return batch, outputs


def guard(model: Any) -> None:
    """Send every call from outside through the boundary, which calls the class's own methods."""
    _override(model, _forward=_forward, compute_values=_compute_values)


def _forward(model: Any, batch: Batch, **kwargs: Any) -> dict[str, Any]:
    if isinstance(batch, OwnBatch):
        return type(model)._forward(model, batch, **kwargs)
    return model._boundary.run(model, batch, torch.is_grad_enabled())


def _compute_values(model: Any, batch: Batch, embeddings: Any = None) -> Tensor:
    if isinstance(batch, OwnBatch):
        return type(model).compute_values(model, batch, embeddings)
    if isinstance(embeddings, dict) and VALUES in embeddings:
        return embeddings[VALUES]
    if embeddings is not None:
        values = model._boundary.values_from(model, batch, embeddings)
        if values.isfinite().all():
            return values
        return model._boundary.values(model, batch)  # Which repairs them or raises.
    # The old stack took the values for its advantages from rollouts, in eval mode.
    with eval_mode(model):
        return model._boundary.values(model, batch)


def _initial_state(model: Any) -> dict[str, Tensor]:
    tensors = model.state_as_dict(model.initial_state_list()).values()
    return dict(zip(model._boundary.initial_state, tensors, strict=True))


def run_through_forward(model: Any) -> None:
    """For a class under one of the old wrappers, whose `forward` is now the whole model's."""
    _override(model, _forward=_run_forward, compute_values=_run_value_function)


def _override(model: Any, **methods: Callable[..., Any]) -> None:
    # Not through `setattr`: a renamed layer may still be registered under one of these names.
    for name, method in {**methods, "get_initial_state": _initial_state}.items():
        vars(model)[name] = partial(method, model)


def _run_forward(model: Any, batch: Batch, **kwargs: Any) -> dict[str, Any]:
    return model.run_forward(batch)


def _run_value_function(model: Any, batch: Batch, embeddings: Any = None) -> Tensor:
    return model.run_value_function(batch, embeddings)


def as_legacy_forward(
    model: Any, input_dict: Any, state: Any, seq_lens: Any
) -> tuple[Tensor, list[Any]]:
    """Answer the old call `part(input_dict, state, seq_lens)` with the class's `_forward`."""
    columns = {
        key: value
        for key, value in dict.items(input_dict)
        if key != "seq_lens" and not key.startswith("state_in_")
    }
    keys = state_keys(model) if state else []
    if keys:
        shape = (len(state[0]), -1)
        columns = tree.map_structure(
            lambda x: x.unflatten(0, shape) if isinstance(x, Tensor) else x, columns
        )
    read: set[str] = getattr(input_dict, "accessed_keys", set())
    named = dict(zip(keys, state, strict=True)) if keys else {}
    batch, outputs = call_forward(model, columns, named, seq_lens, read, is_preprocessed=True)
    vars(model)["_last_call"] = batch, outputs.get(Columns.EMBEDDINGS)
    logits = outputs[Columns.ACTION_DIST_INPUTS]
    if not keys:
        return logits, []
    rows = next(x for x in tree.flatten(columns) if isinstance(x, Tensor)).shape[:2].numel()
    return logits.reshape(rows, -1), [outputs[Columns.STATE_OUT][key] for key in keys]


def as_legacy_value_function(model: Any) -> Tensor:
    if "_last_call" not in vars(model):
        raise RuntimeError(f"Call {type(model).__name__} before its `value_function`.")
    batch, embeddings = model._last_call
    values = type(model).compute_values(model, batch, embeddings)
    return values.reshape(-1) if batch[Columns.STATE_IN] else values
