"""Whether a pass over a batch of sequences is the same as each row's rollout."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.harness import Harness, Prediction, StepInputs, one_line
from migrate.sandbox.child.tensors import seed_everything, to_numpy
from migrate.sandbox.differences import compare

_ROWS, _STEPS = 3, 5
# Patterns for the line to blame, the most telling first.
_CELL_CALL = r"=.*self\.\w*(cell|lstm|gru|rnn)\w*\("
_RETURNS_STATE = (r"return .*(\[\w+, ?\w+\]|state|hidden)", r"STATE_OUT|state_out")
_ACROSS_ROWS = (r"(dim|axis)\s*=\s*0\b|\.(mean|sum|std|max)\(0?[,)]", r"state\[\w+\]\[")
_ACROSS_TIME = (r"bidirectional", r"self\.\w*(att|transformer)\w*\(", r"\.(mean|sum|max)\((dim=)?1")
_TIME_FIRST = (
    r"torch\.stack\((?!.*(dim\s*=\s*|,\s*)1\s*\))",
    r"time_major\s*=\s*(True|not)",
    r"batch_first\s*=\s*(False|not)",
    r"(transpose|permute)\((0, ?1|1, ?0)",
)


def _joined(outputs: Prediction) -> Tensor:
    """`[B, T, logits and value]`"""
    values = [] if outputs.values is None else [outputs.values[..., None]]
    return torch.cat([outputs.logits, *values], dim=-1)


def _gap(found: Tensor, expected: Tensor) -> float:
    """Zero if they differ only by rounding."""
    result = compare(to_numpy(found), to_numpy(expected))
    return result.largest if result.problem else 0.0


def _is_random(harness: Harness) -> bool:
    outputs = []
    for seed in range(2):
        seed_everything(seed)
        outputs.append(_joined(harness.call_afresh(1)))
    return _gap(*outputs) > 0


def _used_states(harness: Harness) -> list[Tensor]:
    """A different one for each row; initial states are all alike and often zero."""
    rows = harness.rows(_ROWS, _ROWS)
    states = [
        harness.roll_out(row[: i + 1], harness.first_state(1)).state for i, row in enumerate(rows)
    ]
    return [torch.cat(parts) for parts in zip(*states, strict=True)]


def _call(harness: Harness, rows: list[list[StepInputs]], state: list[Tensor]) -> Tensor:
    seed_everything(0)
    return _joined(harness.call(rows, state))


def check_state(harness: Harness) -> Iterator[Finding]:
    if not harness.initial_state:
        ran: list[nn.Module] = []
        hooks = [
            layer.register_forward_hook(
                lambda m, x, _: ran.append(m) if x[0].numel() == x[0].shape[-1] else None
            )
            for layer in harness.recurrent_layers().values()
        ]
        harness.call_afresh(1)
        for hook in hooks:
            hook.remove()
        # A layer that reads a sequence inside one observation needs no state.
        if ran:
            evidence = (
                f"its {type(ran[0]).__name__} runs one step at a time, but it has no initial state"
            )
            yield harness.finding(codes.NO_STATE, evidence, _CELL_CALL)
        return
    state = harness.first_state(_ROWS)
    try:
        new = harness.call(harness.rows(_ROWS, 1), state).state
    except Exception as error:
        evidence = f"it acts for one env, but for {_ROWS} raises {one_line(error)}"
        yield harness.finding(codes.STATE_SHAPE, evidence, error=error)
        return
    changed = [
        (i, a, b) for i, (a, b) in enumerate(zip(state, new, strict=True)) if a.shape != b.shape
    ]
    if changed:
        i, before, after = changed[0]
        evidence = (
            f"with {_ROWS} envs, state {i} enters as {list(before.shape)} and leaves as "
            f"{list(after.shape)}; {len(changed)} of {len(state)} tensors change"
        )
        yield harness.finding(codes.STATE_SHAPE, evidence, *_RETURNS_STATE)


def check_sequences(harness: Harness) -> Iterator[Finding]:
    rows, state = harness.rows(_ROWS, _STEPS), _used_states(harness)
    try:
        batched = _call(harness, rows, state)
    except Exception as error:
        evidence = (
            f"single steps run, but {_ROWS * _STEPS} observations with {_ROWS} states raise "
            f"{one_line(error)}"
        )
        code = codes.STEP_ONLY if state else codes.TRAINING_DIFFERS
        yield harness.finding(code, evidence, _CELL_CALL, error=error)
        return
    if _is_random(harness):
        yield from _leaks(harness, rows, state, batched)
        return

    alone = [[x[i : i + 1] for x in state] for i in range(_ROWS)]
    stepped = torch.cat(
        [_joined(harness.roll_out(*pair)) for pair in zip(rows, alone, strict=True)]
    )
    if not (gap := _gap(batched, stepped)):
        return
    right = sum(
        not _gap(a, b) for a, b in zip(batched.flatten(0, 1), stepped.flatten(0, 1), strict=True)
    )
    evidence = f"{right} of {_ROWS * _STEPS} steps of a training batch match the rollout"
    evidence += f", off by up to {gap:.3g}"

    def transposed(x: Tensor) -> Tensor:
        return x.reshape(_STEPS, _ROWS, -1).transpose(0, 1)

    # The logits and the value may each be in either order.
    columns = [slice(None, -1), slice(-1, None)]
    if all(
        not _gap(batched[..., c], stepped[..., c])
        or not _gap(transposed(batched[..., c]), stepped[..., c])
        for c in columns
    ):
        yield harness.finding(
            codes.TIME_MAJOR, f"{evidence}; all match when read as [T, B]", *_TIME_FIRST
        )
        return
    frozen = [
        torch.cat([_joined(harness.roll_out([step], own)) for step in row], dim=1)
        for row, own in zip(rows, alone, strict=True)
    ]
    if state and not _gap(batched, torch.cat(frozen)):
        yield harness.finding(
            codes.STEP_ONLY, f"{evidence}; each starts from its sequence's first state", _CELL_CALL
        )
        return
    leaks = list(_leaks(harness, rows, state, batched))
    if state and not leaks and not _gap(batched, _call(harness, rows, harness.first_state(_ROWS))):
        evidence += "; the state that is passed in has no effect"
    yield from leaks or [harness.finding(codes.TRAINING_DIFFERS, evidence)]


def _leaks(
    harness: Harness, rows: list[list[StepInputs]], state: list[Tensor], batched: Tensor
) -> Iterator[Finding]:
    other = harness.rows(2 * _ROWS, _STEPS)[::-1]
    swapped = [torch.cat([x[1:].flip(0)[:1], x[1:2], x[:1]]) for x in state]
    middle = _call(harness, [other[0], rows[1], other[1]], swapped)[1]
    if gap := _gap(middle, batched[1]):
        evidence = f"changing the other rows moves a row's outputs by up to {gap:.3g}"
        yield harness.finding(codes.ROWS_LEAK, evidence, *_ACROSS_ROWS)
    elif gap := _gap(
        _call(harness, [[*row[:2], *other[0][2:]] for row in rows], state)[:, :2], batched[:, :2]
    ):
        evidence = f"changing later steps moves earlier outputs by up to {gap:.3g}"
        yield harness.finding(codes.FUTURE_LEAKS, evidence, *_ACROSS_TIME)
