"""Whether a pass over a batch of sequences is the same as each row's rollout."""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.subject import Inputs, Outputs, Subject, one_line
from migrate.verify.differences import compare
from migrate.verify.passes import seed_everything, to_numpy

_ROWS, _STEPS = 3, 5
_CELL_CALL = r"=.*self\.\w*(cell|lstm|gru|rnn)\w*\("
_TIME_FIRST = (
    r"torch\.stack\((?!.*(dim\s*=\s*|,\s*)1\s*\))",
    r"time_major\s*=\s*(True|not)",
    r"batch_first\s*=\s*(False|not)",
    r"(transpose|permute)\((0, ?1|1, ?0)",
)


def _joined(outputs: Outputs) -> Tensor:
    """`[B, T, logits and value]`"""
    values = [] if outputs.values is None else [outputs.values[..., None]]
    return torch.cat([outputs.logits, *values], dim=-1)


def _gap(found: Tensor, expected: Tensor) -> float:
    """Zero if they differ only by rounding."""
    result = compare(to_numpy(found), to_numpy(expected))
    return result.largest if result.problem else 0.0


def _is_random(subject: Subject) -> bool:
    outputs = []
    for seed in range(2):
        seed_everything(seed)
        outputs.append(_joined(subject.call(subject.rows(1, 1), subject.first_state(1))))
    return _gap(*outputs) > 0


def _used_states(subject: Subject) -> list[Tensor]:
    """A different one for each row; initial states are all alike and often zero."""
    rows = subject.rows(_ROWS, _ROWS)
    states = [
        subject.roll_out(row[: i + 1], subject.first_state(1)).state for i, row in enumerate(rows)
    ]
    return [torch.cat(parts) for parts in zip(*states, strict=True)]


def _call(subject: Subject, rows: list[list[Inputs]], state: list[Tensor]) -> Tensor:
    seed_everything(0)
    return _joined(subject.call(rows, state))


def check_state(subject: Subject) -> Iterator[Finding]:
    if not subject.initial_state:
        ran: list[nn.Module] = []
        layers = [m for m in subject.model.modules() if isinstance(m, (nn.RNNBase, nn.RNNCellBase))]
        hooks = [
            layer.register_forward_hook(
                lambda m, x, _: ran.append(m) if x[0].numel() == x[0].shape[-1] else None
            )
            for layer in layers
        ]
        subject.call(subject.rows(1, 1), [])
        for hook in hooks:
            hook.remove()
        # A layer that reads a sequence inside one observation needs no state.
        if ran:
            evidence = (
                f"its {type(ran[0]).__name__} runs one step at a time, but it has no initial state"
            )
            yield subject.finding(codes.NO_STATE, evidence, _CELL_CALL)
        return
    state = subject.first_state(_ROWS)
    try:
        new = subject.call(subject.rows(_ROWS, 1), state).state
    except Exception as error:
        evidence = f"it acts for one env, but for {_ROWS} raises {one_line(error)}"
        yield subject.finding(codes.STATE_SHAPE, evidence, error=error)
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
        yield subject.finding(
            codes.STATE_SHAPE,
            evidence,
            r"return .*(\[\w+, ?\w+\]|state|hidden)",
            r"STATE_OUT|state_out",
        )


def check_sequences(subject: Subject) -> Iterator[Finding]:
    rows, state = subject.rows(_ROWS, _STEPS), _used_states(subject)
    try:
        batched = _call(subject, rows, state)
    except Exception as error:
        evidence = (
            f"single steps run, but {_ROWS * _STEPS} observations with {_ROWS} states raise "
            f"{one_line(error)}"
        )
        code = codes.STEP_ONLY if state else codes.TRAINING_DIFFERS
        yield subject.finding(code, evidence, _CELL_CALL, error=error)
        return
    if _is_random(subject):
        yield from _leaks(subject, rows, state, batched)
        return

    alone = [[x[i : i + 1] for x in state] for i in range(_ROWS)]
    stepped = torch.cat(
        [_joined(subject.roll_out(*pair)) for pair in zip(rows, alone, strict=True)]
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
        yield subject.finding(
            codes.TIME_MAJOR, f"{evidence}; all match when read as [T, B]", *_TIME_FIRST
        )
        return
    frozen = [
        torch.cat([_joined(subject.roll_out([step], own)) for step in row], dim=1)
        for row, own in zip(rows, alone, strict=True)
    ]
    if state and not _gap(batched, torch.cat(frozen)):
        yield subject.finding(
            codes.STEP_ONLY, f"{evidence}; each starts from its sequence's first state", _CELL_CALL
        )
        return
    leaks = list(_leaks(subject, rows, state, batched))
    if state and not leaks and not _gap(batched, _call(subject, rows, subject.first_state(_ROWS))):
        evidence += "; the state that is passed in has no effect"
    yield from leaks or [subject.finding(codes.TRAINING_DIFFERS, evidence)]


def _leaks(
    subject: Subject, rows: list[list[Inputs]], state: list[Tensor], batched: Tensor
) -> Iterator[Finding]:
    other = subject.rows(2 * _ROWS, _STEPS)[::-1]
    swapped = [torch.cat([x[1:].flip(0)[:1], x[1:2], x[:1]]) for x in state]
    middle = _call(subject, [other[0], rows[1], other[1]], swapped)[1]
    if gap := _gap(middle, batched[1]):
        evidence = f"changing the other rows moves a row's outputs by up to {gap:.3g}"
        yield subject.finding(
            codes.ROWS_LEAK,
            evidence,
            r"(dim|axis)\s*=\s*0\b|\.(mean|sum|std|max)\(0?[,)]",
            r"state\[\w+\]\[",
        )
    elif gap := _gap(
        _call(subject, [[*row[:2], *other[0][2:]] for row in rows], state)[:, :2], batched[:, :2]
    ):
        evidence = f"changing later steps moves earlier outputs by up to {gap:.3g}"
        yield subject.finding(
            codes.FUTURE_LEAKS,
            evidence,
            r"bidirectional",
            r"self\.\w*(att|transformer)\w*\(",
            r"\.(mean|sum|max)\((dim=)?1",
        )
