"""Three ways to run a legacy `forward` over padded sequences, from fastest to safest."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
import tree
from torch import Tensor

from rlmodule_rnn.ported.views import InputDict


@dataclass(frozen=True)
class Sequences:
    columns: dict[str, Any]  #: What goes into `input_dict`, as `[B, T, ...]`.
    state: list[Tensor]  #: Before each row's first step.
    lengths: Tensor  #: `[B]`, without the padding.

    @property
    def shape(self) -> tuple[int, int]:
        rows, steps = tree.flatten(self.columns)[0].shape[:2]
        return rows, steps

    def select(self, index: Any) -> dict[str, Any]:
        return tree.map_structure(lambda column: column[index], self.columns)

    def without_padding(self) -> Sequences:
        """Cut to the longest row, as the old stack did, and repeat last steps to fill the rest.

        Zero padding would be an all-zero action mask, which many models turn into NaN.
        """
        rows, steps = self.shape
        if steps == 1 or int(self.lengths.min()) == steps:
            return self
        device = self.lengths.device
        time = torch.arange(int(self.lengths.max()), device=device).minimum(
            self.lengths[:, None] - 1
        )
        return replace(
            self, columns=self.select((torch.arange(rows, device=device)[:, None], time))
        )


@dataclass(frozen=True)
class Outputs:
    logits: Tensor  #: `[B, T, N]`
    values: Tensor | None  #: `[B, T]`
    state: list[Tensor]


Unroll = Callable[[Any, Sequences, bool], Outputs]


def at_once(model: Any, inputs: Sequences, with_values: bool, read: Any = None) -> Outputs:
    """One call on `[B*T, ...]` rows, as the old stack trained. `read` collects the keys used."""
    rows, steps = inputs.shape
    # Copies, because legacy code edits its inputs in place.
    columns = tree.map_structure(
        lambda x: x.clone(memory_format=torch.contiguous_format).flatten(0, 1), inputs.columns
    )
    state = [x.clone(memory_format=torch.contiguous_format) for x in inputs.state]
    seq_lens = inputs.lengths.clone() if state else None
    if state:
        columns |= {f"state_in_{i}": x for i, x in enumerate(state)} | {"seq_lens": seq_lens}
    input_dict = InputDict(columns, rows * steps, set() if read is None else read)

    logits, state_out = model(input_dict, state, seq_lens)
    name = type(model).__name__
    if logits.shape[:1] != (rows * steps,) and logits.numel() != rows * steps * logits.shape[-1]:
        raise ValueError(
            f"{name}.forward returned shape {tuple(logits.shape)} for {rows * steps} observations. "
            "It must return one row for each."
        )
    return Outputs(
        logits.reshape(rows, steps, -1),
        _values(model, rows, steps) if with_values else None,
        _shaped_like(inputs.state, state_out, name),
    )


def _values(model: Any, rows: int, steps: int) -> Tensor | None:
    try:
        values = model.value_function()
    except NotImplementedError:
        return None
    if values is None:
        return None
    values = torch.as_tensor(values)
    if values.numel() == 1:
        return values.reshape(1, 1).expand(rows, steps)
    if values.numel() != rows * steps:
        raise ValueError(
            f"{type(model).__name__}.value_function returned shape {tuple(values.shape)} for "
            f"{rows * steps} observations. RLlib's learners take one value for each."
        )
    return values.reshape(rows, steps)


def _shaped_like(state_in: list[Tensor], state_out: list[Any], name: str) -> list[Tensor]:
    """Give the new state the old one's shapes; many models return `[1, B, H]` for `[B, 1, H]`."""
    if not state_in:
        return []
    new = [torch.as_tensor(x) for x in state_out]
    if [x.squeeze().shape for x in new] != [x.squeeze().shape for x in state_in]:
        raise ValueError(
            f"{name}.forward took state of shapes {[tuple(x.shape) for x in state_in]} and "
            f"returned {[tuple(x.shape) for x in new]}. Return the same shapes, batch axis first."
        )
    return [x.reshape(old.shape) for x, old in zip(new, state_in, strict=True)]


def step_by_step(model: Any, inputs: Sequences, with_values: bool) -> Outputs:
    """One call for each step, on all rows, as in a rollout with several envs."""
    state, ones, steps = inputs.state, torch.ones_like(inputs.lengths), []
    for t in range(inputs.shape[1]):
        step = Sequences(inputs.select((slice(None), slice(t, t + 1))), state, ones)
        steps.append(at_once(model, step, with_values))
        # A finished row repeats its last step, so it never reaches a state that no episode had.
        goes_on = inputs.lengths > t + 1
        state = [
            torch.where(goes_on.reshape(-1, *[1] * (new.ndim - 1)), new, old)
            for new, old in zip(steps[-1].state, state, strict=True)
        ]
    return _joined(steps, 1, steps[-1].state)


def row_by_row(model: Any, inputs: Sequences, with_values: bool) -> Outputs:
    """One call for each step of each row, as in a rollout with one env."""
    rows = []
    for i in range(inputs.shape[0]):
        row = slice(i, i + 1)
        alone = Sequences(inputs.select(row), [x[row] for x in inputs.state], inputs.lengths[row])
        rows.append(step_by_step(model, alone, with_values))
    state = [torch.cat(parts) for parts in zip(*(row.state for row in rows), strict=True)]
    return _joined(rows, 0, state)


def _joined(parts: list[Outputs], axis: int, state: list[Tensor]) -> Outputs:
    values = [part.values for part in parts if part.values is not None]
    logits = torch.cat([part.logits for part in parts], dim=axis)
    return Outputs(logits, torch.cat(values, dim=axis) if values else None, state)
