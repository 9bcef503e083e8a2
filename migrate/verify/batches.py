"""Runs the legacy model on padded batches of the recorded steps, in each way that it allows."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
from ray.rllib.models.modelv2 import ModelV2

from migrate.sandbox.child.sampler import call
from migrate.sandbox.child.tensors import concatenate, gradient_summary, seed_everything, to_numpy

Rows = list  # Of lists of RolloutStep.


def cut_into_rows(lengths: list[int], max_seq_len: int) -> list[tuple[int, int, int]]:
    """(episode, first step, end): of unequal lengths, and some starting from a used state."""
    rows = []
    for episode, length in enumerate(lengths):
        starts = [0, *range(min(4, max_seq_len), length, max_seq_len)]
        ends = [*starts[1:], length]
        rows += [(episode, start, end) for start, end in zip(starts, ends)]
    return rows


def _first_state(rows: Rows) -> list[torch.Tensor]:
    return [torch.cat(parts) for parts in zip(*(row[0].state_in for row in rows))]


def _padded(rows: Rows) -> Rows:
    longest = max(map(len, rows))
    return [row + row[-1:] * (longest - len(row)) for row in rows]


def _real_steps(rows: Rows, outputs: torch.Tensor | None, trailing: tuple[int, ...]) -> Any:
    if outputs is None:
        return None
    count = len(rows) * max(map(len, rows))
    by_row = (outputs.expand(count) if outputs.numel() == 1 else outputs).reshape(
        len(rows), -1, *trailing
    )
    return torch.cat([by_row[i, : len(row)] for i, row in enumerate(rows)])


def _at_once(model: ModelV2, rows: Rows, width: int) -> tuple[Any, Any]:
    if not rows[0][0].state_in:
        rows = [[step] for row in rows for step in row]
    state = _first_state(rows)
    seq_lens = torch.tensor([len(row) for row in rows]) if state else None
    inputs = concatenate(step.inputs for row in _padded(rows) for step in row)
    logits, values, _ = call(model, inputs, state, seq_lens)
    return _real_steps(rows, logits, (width,)), _real_steps(rows, values, ())


def _advanced(old: torch.Tensor, new: torch.Tensor, goes_on: list[bool]) -> torch.Tensor:
    choices = (new.reshape(old.shape) if flag else old.to(new.dtype) for flag in goes_on)
    return torch.stack([choice[i] for i, choice in enumerate(choices)])


def _step_by_step(model: ModelV2, rows: Rows, width: int) -> tuple[Any, Any]:
    state, all_logits, all_values = _first_state(rows), [], []
    for t, steps in enumerate(zip(*_padded(rows))):
        inputs = concatenate(step.inputs for step in steps)
        logits, values, new = call(model, inputs, state, torch.ones(len(rows)).long())
        # A finished row repeats its last step, which matters to batch statistics.
        goes_on = [t + 1 < len(row) for row in rows]
        state = [_advanced(old, x, goes_on) for old, x in zip(state, new)]
        all_logits.append(logits.reshape(len(rows), width))
        all_values += [] if values is None else [values.expand(len(rows))]
    values = torch.stack(all_values, 1) if all_values else None
    return _real_steps(rows, torch.stack(all_logits, 1), (width,)), _real_steps(rows, values, ())


def _row_by_row(model: ModelV2, rows: Rows, width: int) -> tuple[Any, Any]:
    logits, values = zip(*(_step_by_step(model, [row], width) for row in rows))
    return torch.cat(logits), None if values[0] is None else torch.cat(values)


def record_passes(model: ModelV2, rows: Rows, weights: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Mode ("eval" or "train") -> way of running -> its outputs, where it ran at all."""
    ways = {"at_once": _at_once}
    if rows[0][0].state_in:
        ways.update(step_by_step=_step_by_step, row_by_row=_row_by_row)
    passes: dict[str, dict[str, Any]] = {"eval": {}, "train": {}}
    for mode, results in passes.items():
        for name, way in ways.items():
            model.load_state_dict(weights)
            model.train(mode == "train")
            seed_everything(0)
            with contextlib.suppress(Exception), torch.set_grad_enabled(mode == "train"):
                logits, values = way(model, rows, len(rows[0][0].logits))
                results[name] = {
                    "logits": to_numpy(logits),
                    "values": None if values is None else to_numpy(values),
                }
                if mode == "train":
                    results[name]["gradients"] = gradient_summary(model, logits, values)
    return passes
