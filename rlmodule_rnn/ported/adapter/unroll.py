"""Three ways to run a model over padded sequences, from fastest to safest."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch
import tree
from ray.rllib.core.columns import Columns
from torch import Tensor

from rlmodule_rnn._util.nests import Nest, map_leaves, where_rows
from rlmodule_rnn.modules.base import BaseModule
from rlmodule_rnn.ported.adapter import direct
from rlmodule_rnn.ported.views import InputDict


@dataclass(frozen=True)
class Sequences:
    columns: dict[str, Any]  #: What the model reads, as `[B, T, ...]`.
    state: list[Tensor]  #: Before each row's first step.
    lengths: Tensor  #: `[B]`, without the padding.

    @cached_property
    def shape(self) -> tuple[int, int]:
        rows, steps = tree.flatten(self.columns[Columns.OBS])[0].shape[:2]
        return rows, steps

    def select(self, index: object) -> dict[str, Any]:
        return map_leaves(lambda column: column[index], self.columns)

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
        flat = (time + steps * torch.arange(rows, device=device)[:, None]).flatten()

        def filled(column: Tensor) -> Tensor:
            return column.flatten(0, 1).index_select(0, flat).unflatten(0, time.shape)

        return replace(self, columns=map_leaves(filled, self.columns))


@dataclass(frozen=True)
class Unrolled:
    logits: Tensor  #: `[B, T, N]`
    values: Tensor | None  #: `[B, T]`
    state: list[Tensor]
    #: Further outputs of a direct `_forward`, as `[B, T, ...]`.
    extras: dict[str, Any] = field(default_factory=dict)
    #: Laid out as the model likes, so they cannot be joined with those of another call.
    embeddings: Any = None


Unroll = Callable[[Any, Sequences, bool], Unrolled]


def at_once(
    model: BaseModule,
    inputs: Sequences,
    with_values: bool,
    read: set[str] | None = None,
    lazily: bool = False,
) -> Unrolled:
    """One call on all steps, as the old stack trained.

    `read` collects the keys used. `lazily` leaves the values for later if there are embeddings.
    """
    heads = model._boundary.q_heads
    if heads is None:
        return _call(model, inputs, with_values, read, lazily)
    # A failure on longer sequences has other causes, and the boundary handles it.
    with heads.explaining_width(type(model).__name__) if inputs.shape[1] == 1 else nullcontext():
        own = _call(model, inputs, False, read, lazily)
        q_values, extras = heads.q_values(model, own.logits.flatten(0, 1))
    q_values, extras = map_leaves(lambda x: x.unflatten(0, inputs.shape), (q_values, extras))
    return Unrolled(q_values, None, own.state, own.extras | extras)


def _call(
    model: BaseModule, inputs: Sequences, with_values: bool, read: set[str] | None, lazily: bool
) -> Unrolled:
    rows, steps = inputs.shape
    has_time_axis = model._is_direct and inputs.state

    def copied(x: Tensor) -> Tensor:
        # Legacy code edits its inputs in place.
        return x.clone(memory_format=torch.contiguous_format)

    columns = map_leaves(
        copied if has_time_axis else lambda x: copied(x).flatten(0, 1), inputs.columns
    )
    state = list(map(copied, inputs.state))
    seq_lens = inputs.lengths.clone() if state else None
    read = set() if read is None else read
    extras: dict[str, Any] = {}
    embeddings, value_function = None, model.value_function
    if model._is_direct:
        named = dict(zip(model._boundary.initial_state, state, strict=True))
        batch, extras = direct.call_forward(model, columns, named, seq_lens, read)
        logits, new = extras.pop(Columns.ACTION_DIST_INPUTS), extras.pop(Columns.STATE_OUT, {})
        state_out = [new[key] for key in named]
        embeddings = extras.pop(Columns.EMBEDDINGS, None)
        with_values &= not lazily or embeddings is None
        value_function = partial(type(model).compute_values, model, batch, embeddings)
    else:
        if state:
            columns |= {f"state_in_{i}": x for i, x in enumerate(state)} | {"seq_lens": seq_lens}
        logits, state_out = model(InputDict(columns, rows * steps, read), state, seq_lens)

    logits = model._as_logits(logits)
    logits = logits if logits.is_floating_point() else logits.float()
    name = type(model).__name__
    by_step = logits.shape[:1] == (rows * steps,) or logits.shape[:2] == (rows, steps)
    heads = model._boundary.q_heads
    widths = (logits.shape[-1], heads.width if heads else model._boundary.logits_width)
    if not by_step and logits.numel() / (rows * steps) not in widths:
        raise ValueError(
            f"{name} returned logits of shape {tuple(logits.shape)} for {rows * steps} "
            "observations. It must return one row for each."
        )
    return Unrolled(
        logits.reshape(rows, steps, -1),
        values_of(value_function, name, (rows, steps)) if with_values else None,
        shaped_like(inputs.state, state_out, name),
        {key: _by_step(x, f"{name}'s output {key!r}", rows, steps) for key, x in extras.items()},
        embeddings,
    )


def values_of(compute: Callable[[], Any], name: str, shape: tuple[int, ...]) -> Tensor | None:
    try:
        values = compute()
    except NotImplementedError:
        return None
    if values is None:
        return None
    values = torch.as_tensor(values)
    if values.numel() == 1:
        return values.reshape(()).expand(shape)
    if values.numel() != math.prod(shape):
        raise ValueError(
            f"{name} returned values of shape {tuple(values.shape)} for {math.prod(shape)} "
            "observations. RLlib's learners take one value for each."
        )
    return values.reshape(shape)


def _by_step(output: Nest, what: str, rows: int, steps: int) -> Any:
    def unfolded(x: Tensor) -> Tensor:
        shape = tuple(x.shape) if isinstance(x, Tensor) else ()
        if shape[:2] == (rows, steps):
            return x
        if shape[:1] != (rows * steps,):
            raise ValueError(f"{what} must be a tensor with one entry for each step of the batch.")
        return x.unflatten(0, (rows, steps))

    return tree.map_structure(unfolded, output)


def shaped_like(state_in: list[Tensor], state_out: list[Any], name: str) -> list[Tensor]:
    """Give the new state the old one's shapes; many models return `[1, B, H]` for `[B, 1, H]`."""
    if not state_in:
        return []
    new = [torch.as_tensor(x) for x in state_out]
    if [x.shape for x in new] == [x.shape for x in state_in]:
        return new
    if [x.squeeze().shape for x in new] != [x.squeeze().shape for x in state_in]:
        raise ValueError(
            f"{name} took state of shapes {[tuple(x.shape) for x in state_in]} and "
            f"returned {[tuple(x.shape) for x in new]}. Return the same shapes, batch axis first."
        )
    return [x.reshape(old.shape) for x, old in zip(new, state_in, strict=True)]


def step_by_step(model: BaseModule, inputs: Sequences, with_values: bool) -> Unrolled:
    """One call for each step, on all rows, as in a rollout with several envs."""
    state, ones, steps = inputs.state, torch.ones_like(inputs.lengths), []
    for t in range(inputs.shape[1]):
        step = Sequences(inputs.select((slice(None), slice(t, t + 1))), state, ones)
        steps.append(at_once(model, step, with_values))
        # A finished row repeats its last step, so it never reaches a state that no episode had.
        goes_on = inputs.lengths > t + 1
        pairs = zip(steps[-1].state, state, strict=True)
        state = [where_rows(goes_on, new, old) for new, old in pairs]
    return _joined(steps, 1, steps[-1].state)


def row_by_row(model: BaseModule, inputs: Sequences, with_values: bool) -> Unrolled:
    """One call for each step of each row, as in a rollout with one env."""
    rows = []
    for i in range(inputs.shape[0]):
        row = slice(i, i + 1)
        state = [x[row] for x in inputs.state]
        alone = Sequences(inputs.select(row), state, inputs.lengths[row])
        rows.append(step_by_step(model, alone, with_values))
    state = [torch.cat(parts) for parts in zip(*(row.state for row in rows), strict=True)]
    return _joined(rows, 0, state)


def _joined(parts: list[Unrolled], axis: int, state: list[Tensor]) -> Unrolled:
    values = [part.values for part in parts if part.values is not None]
    logits = torch.cat([part.logits for part in parts], dim=axis)
    extras = [part.extras for part in parts]
    joined = tree.map_structure(lambda *xs: torch.cat(xs, dim=axis), *extras) if extras[0] else {}
    return Unrolled(logits, torch.cat(values, dim=axis) if values else None, state, joined)
