"""Finds the fastest way to run a ported model that still agrees with its rollouts.

Reading the code cannot tell whether a batched pass scrambles rows or ignores time. So a copy of
the model, with disturbed weights, is run both ways on real observations.
"""

from __future__ import annotations

import logging
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rlmodule_rnn.modules.base import BaseModule, eval_mode, independent_copy
from rlmodule_rnn.ported.adapter.unroll import (
    Sequences,
    Unroll,
    Unrolled,
    at_once,
    row_by_row,
    step_by_step,
)

logger = logging.getLogger(__name__)

_ROWS = 3
_TOLERANCE = 1e-4
#: A large batch and trained weights have more rounding.
_LOOSE = 1e-3


@contextmanager
def private_randomness() -> Iterator[None]:
    """Leave every global random generator as it was, so that seeded runs stay the same."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices=devices):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    torch.manual_seed(seed)


@contextmanager
def _testing() -> Iterator[None]:
    # TF32 rounds batches of different shapes differently, by more than the tolerance.
    exact = torch.backends.cudnn.flags(enabled=torch.backends.cudnn.enabled, allow_tf32=False)
    with private_randomness(), torch.no_grad(), exact:
        yield


def agrees_at_once(model: BaseModule, inputs: Sequences) -> bool:
    """Whether one call gives what single steps give, for this very batch and these weights."""
    with _testing(), eval_mode(model):
        stepped = _attempt(step_by_step, model, inputs)
        return not stepped or _agree(_attempt(at_once, model, inputs), stepped, inputs, _LOOSE)


def choose_unroll(model: BaseModule, inputs: Sequences, steps: int) -> Unroll:
    """How to run `model` on sequences of up to `steps` steps. `inputs` lends observations."""
    with _testing():
        try:
            unroll, reason = _probe(model, inputs, steps)
        except Exception as error:
            # If the fault is the model's own, the real call raises it.
            unroll, reason = row_by_row, f"it could not be tested ({error!r})"
    if unroll is row_by_row or (unroll is step_by_step and steps > 1):
        announce(model, unroll, reason)
    return unroll


def announce(model: BaseModule, unroll: Unroll, reason: str) -> None:
    logger.warning(
        "%s runs %s at a time, because %s. This agrees with its rollouts, but is slower.",
        type(model).__name__,
        "one step of one episode" if unroll is row_by_row else "one step",
        reason,
    )


def _probe(model: BaseModule, inputs: Sequences, steps: int) -> tuple[Unroll, str]:
    generator = torch.Generator().manual_seed(0)
    model = disturbed_copy(model, generator)

    def draw(lengths: list[int], state: list[Tensor]) -> Sequences:
        size, device = (_ROWS, max(lengths)), inputs.lengths.device
        rows = torch.randint(inputs.shape[0], size, generator=generator).to(device)
        time = (torch.rand(size, generator=generator).to(device) * inputs.lengths[rows]).long()
        columns, sizes = inputs.select((rows, time)), torch.tensor(lengths, device=device)
        return Sequences(columns, state, sizes).without_padding()

    # Unequal lengths leave each row in its own state, even if all observations are equal.
    start = draw([1, 2, 3], [x[:1].expand(_ROWS, *x.shape[1:]) for x in inputs.state])
    alone = _attempt(row_by_row, model, start)
    reference = alone or step_by_step(model, start, True)
    if not _agree(_attempt(row_by_row if alone else step_by_step, model, start), reference, start):
        return step_by_step, "its outputs are random"
    if alone:
        onward = draw([2] * _ROWS, reference.state)
        together = _attempt(step_by_step, model, onward)
        if not _agree(together, row_by_row(model, onward, True), onward):
            return row_by_row, "it mixes the rows of a batch or fails on several"
    for longest in {steps, min(steps, 2)} - {1}:
        while True:
            padded = draw([longest, longest // 2, longest], reference.state)
            stepped = _attempt(step_by_step, model, padded)
            if stepped or longest < 4:
                break
            longest //= 2  # The model may have a limit on the length of an episode.
        if not stepped or not _agree(_attempt(at_once, model, padded), stepped, padded):
            return step_by_step, "its pass over whole sequences fails or gives other outputs"
    return at_once, ""


def disturbed_copy(model: BaseModule, generator: torch.Generator) -> Any:
    """Layers that start at zero would hide a difference until training has moved them."""
    model = independent_copy(model)
    for parameter in model.parameters():
        if parameter.is_floating_point():
            noise = torch.randn(parameter.shape, generator=generator).to(parameter)
            fan_in = parameter[0].numel() if parameter.ndim > 1 else 1
            parameter.add_(noise * 0.2 / max(fan_in, 1) ** 0.5)
    return model


def _attempt(unroll: Unroll, model: BaseModule, inputs: Sequences) -> Unrolled | None:
    try:
        return unroll(model, inputs, True)
    except Exception:
        return None


def _agree(
    found: Unrolled | None, expected: Unrolled, inputs: Sequences, tolerance: float = _TOLERANCE
) -> bool:
    if found is None or found.logits.shape != expected.logits.shape:
        return False
    steps = inputs.shape[1]
    real = torch.arange(steps, device=inputs.lengths.device) < inputs.lengths[:, None]

    def comparable(outputs: Unrolled) -> list[Tensor]:
        # A batched pass runs on through the padding, so only full rows end in the same state.
        state = [x[inputs.lengths == steps] for x in outputs.state]
        values = [] if outputs.values is None else [outputs.values[real]]
        return [outputs.logits[real], *values, *state]

    return all(
        _close(a, b, tolerance)
        for a, b in zip(comparable(found), comparable(expected), strict=True)
    )


def _close(found: Tensor, expected: Tensor, tolerance: float) -> bool:
    if not (expected.is_floating_point() or expected.is_complex()):
        return torch.equal(found.to(expected.dtype), expected)
    sizes = expected.abs().flatten()
    # Masked logits are huge, and must not widen the tolerance for the others.
    ordinary = sizes[sizes < 1e3]
    scale = float(ordinary.mean()) if len(ordinary) else 1.0
    return torch.allclose(
        found.to(expected.dtype), expected, tolerance, tolerance * scale + 1e-8, equal_nan=True
    )
