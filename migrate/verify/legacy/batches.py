"""Runs the legacy model on padded batches of the recorded steps, in each way that it allows."""

from __future__ import annotations

import contextlib
from typing import Any

import torch
import tree

from migrate.verify.legacy.sampler import Step, call
from migrate.verify.passes import gradient_summary, seed_everything, to_numpy

Rows = list  # Of lists of Step.


def _stack(steps: list[Step]) -> dict[str, Any]:
    return tree.map_structure(lambda *parts: torch.cat(parts), *(step.inputs for step in steps))


def _first_state(rows: Rows) -> list[torch.Tensor]:
    return [torch.cat(parts) for parts in zip(*(row[0].state_in for row in rows))]


def _padded(rows: Rows) -> Rows:
    longest = max(map(len, rows))
    return [row + row[-1:] * (longest - len(row)) for row in rows]


def _real_steps(rows: Rows, outputs: Any, trailing: tuple[int, ...]) -> Any:
    if outputs is None:
        return None
    count = len(rows) * max(map(len, rows))
    by_row = (outputs.expand(count) if outputs.numel() == 1 else outputs).reshape(
        len(rows), -1, *trailing
    )
    return torch.cat([by_row[i, : len(row)] for i, row in enumerate(rows)])


def _at_once(model: Any, rows: Rows, width: int) -> tuple[Any, Any]:
    if not rows[0][0].state_in:
        rows = [[step] for row in rows for step in row]
    state = _first_state(rows)
    seq_lens = torch.tensor([len(row) for row in rows]) if state else None
    logits, values, _ = call(
        model, _stack([s for row in _padded(rows) for s in row]), state, seq_lens
    )
    return _real_steps(rows, logits, (width,)), _real_steps(rows, values, ())


def _step_by_step(model: Any, rows: Rows, width: int) -> tuple[Any, Any]:
    state, all_logits, all_values = _first_state(rows), [], []
    for t, steps in enumerate(zip(*_padded(rows))):
        logits, values, new = call(model, _stack(list(steps)), state, torch.ones(len(rows)).long())
        # A finished row repeats its last step, which matters to batch statistics.
        state = [
            torch.stack(
                [
                    (x.reshape(old.shape) if t + 1 < len(row) else old.to(x.dtype))[i]
                    for i, row in enumerate(rows)
                ]
            )
            for x, old in zip(new, state)
        ]
        all_logits.append(logits.reshape(len(rows), width))
        all_values += [] if values is None else [values.expand(len(rows))]
    values = torch.stack(all_values, 1) if all_values else None
    return _real_steps(rows, torch.stack(all_logits, 1), (width,)), _real_steps(rows, values, ())


def _row_by_row(model: Any, rows: Rows, width: int) -> tuple[Any, Any]:
    logits, values = zip(*(_step_by_step(model, [row], width) for row in rows))
    return torch.cat(logits), None if values[0] is None else torch.cat(values)


def record_passes(model: Any, rows: Rows, weights: dict[str, Any]) -> dict[str, dict[str, Any]]:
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
