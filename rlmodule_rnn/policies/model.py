"""The `model` that a policy's code gets: a port, called the old way on flat rows."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
import tree
from ray.rllib.core.columns import Columns
from torch import Tensor, nn

from rlmodule_rnn._util.nests import Nest, map_leaves, single_precision
from rlmodule_rnn.modules.base import Batch
from rlmodule_rnn.ported.adapter.unroll import Sequences, Unroll, at_once, step_by_step
from rlmodule_rnn.ported.module import PortedModule
from rlmodule_rnn.ported.views import InputDict, SeqLens, State


def as_tensors(nest: Nest, device: torch.device) -> Any:
    """Whatever is no array of numbers stays as it is."""

    def convert(x: Any) -> Any:
        if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
            return single_precision(torch.from_numpy(x.copy())).to(device)
        return x

    return map_leaves(convert, nest)


def rows_in(columns: Mapping[str, Any]) -> int:
    return len(tree.flatten(columns[Columns.OBS])[0])


class TrainBatch(InputDict):
    def __missing__(self, key: str) -> Any:
        raise KeyError(
            f"This batch has no {key!r}, only {sorted(dict.keys(self))}. Add it in "
            "`postprocess_trajectory`, as an array of numbers with one row for each step."
        )

    def copy(self, shallow: bool = False) -> TrainBatch:
        return TrainBatch(self, self.count, self.accessed_keys)


class _Calls:
    """What an unroll runs. It keeps what each call has left in attributes."""

    _is_direct = False

    def __init__(self, module: PortedModule) -> None:
        self._module, self._boundary = module, module._boundary
        self._as_logits = module._as_logits
        self.left: dict[tuple[nn.Module, str], list[Tensor]] = {}

    def __call__(self, *args: Any) -> Any:
        return self._module(*args)

    def value_function(self) -> Tensor:
        try:
            return self._module.value_function()
        finally:
            for layer in self._module.modules():
                for name, value in vars(layer).items():
                    if isinstance(value, Tensor):
                        self.left.setdefault((layer, name), []).append(value)

    def join(self, rows: int, steps: int, is_by_step: bool) -> None:
        """Leaves in those attributes what one call on all steps would have."""
        for (layer, name), values in self.left.items():
            first = values[0]
            if first is values[-1] or any(x.shape != first.shape for x in values):
                continue
            if first.ndim == 0:
                vars(layer)[name] = torch.stack(values).float().mean()
            elif len(first) == (rows if is_by_step else 1):
                flat = torch.stack(values, 1).flatten(0, 1) if is_by_step else torch.cat(values)
                has_time = first.ndim > 2 and first.shape[1] == 1
                vars(layer)[name] = flat.reshape(rows, steps, *flat.shape[2:]) if has_time else flat


class OldModel:
    """Every member but the few here is the module's own."""

    _module: PortedModule
    _unroll: Unroll
    #: Those of the last call, if the module ran step by step.
    _values: Tensor | None

    def __init__(self, module: PortedModule) -> None:
        vars(self).update(_module=module, _unroll=at_once, _values=None)

    def prepare_for(self, batch: Batch) -> None:
        """Chooses how to run the steps of a new-stack batch, so as to agree with rollouts."""
        vars(self)["_unroll"] = self._module._boundary.unroll_for(self._module, batch)

    def __call__(
        self, input_dict: Mapping[str, Any], state: State | None = None, seq_lens: SeqLens = None
    ) -> tuple[Tensor, State]:
        module, columns = self._module, dict(input_dict)
        columns = as_tensors(columns, next(module.parameters()).device)
        count, vars(self)["_values"] = rows_in(columns), None
        keys = [f"state_in_{i}" for i in range(len(module._boundary.initial_state))]
        if not keys:
            return module(TrainBatch(columns, count, set()), state or [], seq_lens)
        state = state or [columns[key] for key in keys]
        lengths = columns[Columns.SEQ_LENS] if seq_lens is None else torch.as_tensor(seq_lens)
        shape = len(lengths), count // len(lengths)
        by_step = {
            key: map_leaves(lambda x: x.unflatten(0, shape), column)
            for key, column in columns.items()
            if key not in (*keys, Columns.SEQ_LENS)
            and all(isinstance(x, Tensor) and x.shape[:1] == (count,) for x in tree.flatten(column))
        }
        calls: Any = _Calls(module)
        inputs = Sequences(by_step, list(state), lengths.long()).without_padding()
        outputs = self._unroll(calls, inputs, self._unroll is not at_once)
        calls.join(*shape, self._unroll is step_by_step)
        vars(self)["_values"] = None if outputs.values is None else outputs.values.flatten()
        return outputs.logits.flatten(0, 1), outputs.state

    def from_batch(self, train_batch: Mapping[str, Any], is_training: bool = True) -> Any:
        return self(train_batch)

    def value_function(self) -> Tensor:
        return self._module.value_function() if self._values is None else self._values

    def get_initial_state(self) -> list[Any]:
        return self._module.initial_state_list()

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._module)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_module"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name == "value_function":  # A central critic swaps it for the length of one loss.
            vars(self)[name] = value
        else:
            setattr(self._module, name, value)
