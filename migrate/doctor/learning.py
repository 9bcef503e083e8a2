"""What goes wrong in the update: masks, gradients and the two modes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import torch
from torch import Tensor

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.subject import Subject
from migrate.verify.passes import MASKED, seed_everything
from rlmodule_rnn.layers.distributions import ActionDistribution
from rlmodule_rnn.layers.masks import choice_sizes

_OF_VALUES = re.compile(r"value_(branch|layer)")
_USES_MASK = (r"log\(.*(mask|avail)|masked_fill|where\(", r"[*+/-].*mask|mask.*[*+/-]", r"mask")


def _several_rows(subject: Subject) -> int:
    """Four, unless the model cannot take that many, which has a finding of its own."""
    try:
        with torch.no_grad():
            subject.call(subject.rows(4, 1), subject.first_state(4))
    except Exception:
        return 1
    return 4


def check_mask(subject: Subject) -> Iterator[Finding]:
    if (key := subject.mask_key()) is None:
        return
    sizes = choice_sizes(subject.action_space)
    leaked = 0.0
    with torch.no_grad():
        for i, (step,) in enumerate(subject.rows(8, 1)):
            legal = [torch.arange(size) == i % size for size in sizes]
            row = [subject.with_mask(step, key, torch.cat(legal))]
            logits = subject.call([row], subject.first_state(1)).logits.flatten()
            for part, allowed in zip(logits.split(sizes), legal, strict=True):
                leaked = max(leaked, float(part.double().softmax(0)[~allowed].sum()))
    if leaked > 1e-5:
        evidence = f"actions that {key!r} forbids get up to {leaked:.3g} of the probability"
        yield subject.finding(codes.MASK_LEAKS, evidence, *_USES_MASK)

    if (count := _several_rows(subject)) == 1:
        return
    for empty in (False, True):
        rows, trained = subject.rows(count, 1), torch.ones(count, 1, dtype=torch.bool)
        if empty:
            rows[-1], trained[-1] = (
                [subject.with_mask(rows[-1][0], key, torch.zeros(sum(sizes)))],
                False,
            )
        outputs = subject.call(rows, subject.first_state(count), trained)
        logp, entropy = subject.log_probabilities(outputs.logits)
        gradients = [
            g
            for g in _gradients(subject, (logp + entropy)[trained].sum()).values()
            if g is not None
        ]
        if spoiled := sum(not g.isfinite().all() for g in gradients):
            cause = "one padded step, whose mask is all zeros," if empty else "an ordinary mask"
            evidence = f"{cause} makes {spoiled} of {len(gradients)} gradients NaN"
            yield subject.finding(codes.MASK_NAN, evidence, *_USES_MASK)
            return


def _gradients(subject: Subject, loss: Tensor) -> dict[str, Tensor | None]:
    trainable = {name: p for name, p in subject.model.named_parameters() if p.requires_grad}
    if not (loss.requires_grad and trainable):
        return dict.fromkeys(trainable)
    found = torch.autograd.grad(loss, list(trainable.values()), allow_unused=True)
    return dict(zip(trainable, found, strict=True))


def check_gradients(subject: Subject) -> Iterator[Finding]:
    loss, state = torch.zeros(()), subject.first_state(1)
    # Through the state too: a layer may feed nothing else.
    for step in subject.rows(1, 6)[0]:
        outputs = subject.step(step, state)
        state = outputs.state
        loss = (
            loss
            + outputs.logits.clamp(min=MASKED).sum()
            + (0 if outputs.values is None else outputs.values.sum())
        )
    sizes = {name: p.numel() for name, p in subject.model.named_parameters()}
    unused = Counter[str]()
    for name, gradient in _gradients(subject, loss).items():
        # RLlib's networks build a value branch under DQN too.
        if gradient is None and not (subject.is_for_dqn and _OF_VALUES.search(name)):
            unused[name.partition(".")[0]] += sizes[name]
    if unused:
        names = [name for name, _ in unused.most_common()]
        evidence = (
            f"{unused.total():,} of {sum(sizes.values()):,} parameters, in {', '.join(names)}"
        )
        yield subject.finding(codes.NO_GRADIENT, evidence, rf"self\.{names[0]}\b.*=")


def check_modes(subject: Subject) -> Iterator[Finding]:
    if subject.is_for_dqn:
        return  # Its loss compares nothing with the rollout.
    count = _several_rows(subject)

    def logits(training: bool, seed: int) -> Tensor:
        subject.model.train(training)
        seed_everything(seed)
        # With gradients on, since some models take that to mean training.
        with torch.set_grad_enabled(training):
            return subject.call(subject.rows(count, 1), subject.first_state(count)).logits.detach()

    try:
        acting, first, second = logits(False, 0), logits(True, 1), logits(True, 2)
    finally:
        subject.model.eval()
    distribution = ActionDistribution.for_space(subject.action_space)
    kl = float(
        distribution.from_logits(acting.double())
        .kl(distribution.from_logits(first.double()))
        .mean()
    )
    if kl > 1e-10:
        random = not torch.equal(first, second)
        cause = "dropout or noise" if random else "a layer that acts differently in training mode"
        patterns = (
            (r"[dD]ropout\w*\(|randn?(_like)?\(|normal\(") if random else r"BatchNorm|\.training"
        )
        evidence = f"with equal weights, the KL from rollout to training is {kl:.2g}, from {cause}"
        yield subject.finding(codes.MOVING_KL, evidence, patterns)
