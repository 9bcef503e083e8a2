"""Whether the core still responds to its input, as built and after a little training."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.harness import Harness
from migrate.sandbox.child.tensors import MASKED
from rlmodule_rnn.layers.masks import choice_sizes

_STEPS = 45
#: Beyond this a sigmoid's slope is below 0.02.
_FLAT = 4.0
# As far as PPO's default rate moves a weight in about a hundred updates.
_UPDATES, _RATE, _RETURN = 12, 5e-4, 20.0


@dataclass
class _GateMonitor:
    """What one recurrent layer did at each step."""

    name: str
    stuck: list[float] = field(default_factory=list)
    cell: list[float] = field(default_factory=list)

    def __call__(
        self, layer: nn.Module, inputs: tuple[Tensor, ...], output: tuple[Tensor, ...]
    ) -> None:
        if not inputs or not torch.is_tensor(inputs[0]):
            return
        weight: Any = layer.weight_ih if isinstance(layer, nn.RNNCellBase) else layer.weight_ih_l0
        self.stuck.append(float(((inputs[0] @ weight.T).abs() > _FLAT).float().mean()))
        if isinstance(layer, (nn.LSTM, nn.LSTMCell)):
            cell = output[1] if isinstance(layer, nn.LSTMCell) else output[1][1]
            self.cell.append(float(cell.abs().max()))

    @property
    def share(self) -> float:
        return sum(self.stuck) / max(len(self.stuck), 1)

    @property
    def is_saturated(self) -> bool:
        """Half of the gates are stuck, or fewer and the cell state counts the steps."""
        counts = len(self.cell) == _STEPS and self.cell[-1] > 0.9 * _STEPS
        return self.share >= (0.25 if counts else 0.5)


def _play(harness: Harness) -> tuple[Tensor, list[_GateMonitor]]:
    """The logits of one long episode, and what the recurrent layers did in it."""
    layers = {
        name: layer
        for name, layer in harness.recurrent_layers().items()
        if getattr(layer, "nonlinearity", "") != "relu"
    }
    monitors = [_GateMonitor(name) for name in layers]
    logits = []
    with contextlib.ExitStack() as stack, torch.no_grad():
        for layer, monitor in zip(layers.values(), monitors, strict=True):
            stack.enter_context(layer.register_forward_hook(monitor))
        # The model may not allow episodes this long.
        with contextlib.suppress(IndexError):
            for outputs in harness.step_through(harness.rows(1, _STEPS)[0], harness.first_state(1)):
                logits.append(outputs.logits.flatten())
    return torch.stack(logits), monitors


def _greedy(harness: Harness, logits: Tensor) -> Tensor | None:
    if not harness.is_discrete:
        return None
    return torch.stack(
        [part.argmax(-1) for part in logits.split(choice_sizes(harness.action_space), -1)], -1
    )


def _train_briefly(harness: Harness) -> None:
    """Fit the value to a positive return, which is what the first updates of most runs do."""
    optimizer = torch.optim.Adam([p for p in harness.model.parameters() if p.requires_grad], _RATE)
    for (row,) in (harness.rows(1, 4) for _ in range(_UPDATES)):
        loss = torch.zeros(())
        for step in row:
            outputs = harness.call([[step]], harness.first_state(1))
            log_p = outputs.logits.clamp(min=MASKED).log_softmax(-1)[..., 0]
            loss = loss - log_p.clamp(min=-20).sum()
            if outputs.values is not None:
                loss = loss + (outputs.values - _RETURN).square().sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def check_saturation(harness: Harness) -> Iterator[Finding]:
    when = "as built"
    logits, monitors = _play(harness)
    if monitors and not any(monitor.is_saturated for monitor in monitors):
        when = f"after {_UPDATES} Adam steps of {_RATE:g}"
        with contextlib.suppress(RuntimeError):  # Without a backward pass, "as built" stands.
            _train_briefly(harness)
        logits, monitors = _play(harness)
    worst = max((m for m in monitors if m.is_saturated), key=lambda m: m.share, default=None)
    if worst is None:
        return
    evidence = f"{when}, {worst.share:.0%} of the gates of `{worst.name}` are saturated"
    if len(worst.cell) == _STEPS:
        cells = ", ".join(f"{round(cell, 1):g}" for cell in worst.cell[39:42])
        evidence += f"; its largest cell state at steps 40 to 42 is {cells}"
    if (greedy := _greedy(harness, logits)) is not None:
        evidence += f"; {len(greedy.unique(dim=0))} distinct greedy actions in {len(greedy)} steps"
    attribute = worst.name.rpartition(".")[2]
    yield harness.finding(
        codes.SATURATED, evidence, rf"self\.{attribute}\(", rf"self\.{attribute}\s*="
    )


def is_constant(harness: Harness) -> bool:
    """Whether the logits stay the same although the observations do not."""
    logits, _ = _play(harness)
    legal = logits.masked_fill(logits < MASKED, torch.nan)
    spread = (legal - legal.nanmean(0)).abs().nan_to_num().max()
    return bool(spread <= 1e-5 * legal.abs().nanmean())


def sure_action(harness: Harness) -> str | None:
    """The evidence, if the policy is all but certain of one action at every step."""
    logits, _ = _play(harness)
    greedy = _greedy(harness, logits)
    if greedy is None or len(greedy.unique(dim=0)) > 1:
        return None
    sizes = choice_sizes(harness.action_space)
    least = min(float(part.softmax(-1).max(-1).values.min()) for part in logits.split(sizes, -1))
    if least < 0.99 or (logits > MASKED).sum(-1).max() <= len(sizes):
        return None
    return f"it picks {greedy[0].tolist()} in all {len(greedy)} steps, with p >= {least:.3f}"
