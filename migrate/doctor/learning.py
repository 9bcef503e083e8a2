"""What goes wrong in the update: masks, gradients and the two modes."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator

import torch
from torch import Tensor

from migrate import codes
from migrate.codes import Finding
from migrate.doctor.harness import Harness
from migrate.sandbox.child.tensors import MASKED, gradients_of, seed_everything
from rlmodule_rnn.layers.distributions import ActionDistribution
from rlmodule_rnn.layers.masks import choice_sizes

_OF_VALUES = re.compile(r"value_(branch|layer)")
_USES_MASK = (r"log\(.*(mask|avail)|masked_fill|where\(", r"[*+/-].*mask|mask.*[*+/-]", r"mask")


def _several_rows(harness: Harness) -> int:
    """Four, unless the model cannot take that many, which has a finding of its own."""
    try:
        with torch.no_grad():
            harness.call_afresh(4)
    except Exception:
        return 1
    return 4


def check_mask(harness: Harness) -> Iterator[Finding]:
    if (key := harness.mask_key()) is None:
        return
    sizes = choice_sizes(harness.action_space)
    leaked = 0.0
    with torch.no_grad():
        for i, (step,) in enumerate(harness.rows(8, 1)):
            legal = [torch.arange(size) == i % size for size in sizes]
            row = [harness.with_mask(step, key, torch.cat(legal))]
            logits = harness.call([row], harness.first_state(1)).logits.flatten()
            for part, allowed in zip(logits.split(sizes), legal, strict=True):
                leaked = max(leaked, float(part.double().softmax(0)[~allowed].sum()))
    if leaked > 1e-5:
        evidence = f"actions that {key!r} forbids get up to {leaked:.3g} of the probability"
        yield harness.finding(codes.MASK_LEAKS, evidence, *_USES_MASK)

    if (count := _several_rows(harness)) == 1:
        return
    for empty in (False, True):
        rows, trained = harness.rows(count, 1), torch.ones(count, 1, dtype=torch.bool)
        if empty:
            rows[-1] = [harness.with_mask(rows[-1][0], key, torch.zeros(sum(sizes)))]
            trained[-1] = False
        outputs = harness.call(rows, harness.first_state(count), trained)
        logp, entropy = harness.log_probabilities(outputs.logits)
        by_name = gradients_of(harness.model, (logp + entropy)[trained].sum())
        gradients = [gradient for gradient in by_name.values() if gradient is not None]
        if spoiled := sum(not g.isfinite().all() for g in gradients):
            cause = "one padded step, whose mask is all zeros," if empty else "an ordinary mask"
            evidence = f"{cause} makes {spoiled} of {len(gradients)} gradients NaN"
            yield harness.finding(codes.MASK_NAN, evidence, *_USES_MASK)
            return


def check_gradients(harness: Harness) -> Iterator[Finding]:
    loss = torch.zeros(())
    # Through the state too: a layer may feed nothing else.
    for outputs in harness.step_through(harness.rows(1, 6)[0], harness.first_state(1)):
        values = 0 if outputs.values is None else outputs.values.sum()
        loss = loss + outputs.logits.clamp(min=MASKED).sum() + values
    sizes = {name: p.numel() for name, p in harness.model.named_parameters()}
    unused = Counter[str]()
    for name, gradient in gradients_of(harness.model, loss).items():
        # RLlib's networks build a value branch under DQN too.
        if gradient is None and not (harness.is_for_dqn and _OF_VALUES.search(name)):
            unused[name.partition(".")[0]] += sizes[name]
    if unused:
        names = [name for name, _ in unused.most_common()]
        evidence = (
            f"{unused.total():,} of {sum(sizes.values()):,} parameters, in {', '.join(names)}"
        )
        yield harness.finding(codes.NO_GRADIENT, evidence, rf"self\.{names[0]}\b.*=")


def check_modes(harness: Harness) -> Iterator[Finding]:
    if harness.is_for_dqn:
        return  # Its loss compares nothing with the rollout.
    count = _several_rows(harness)

    def logits(training: bool, seed: int) -> Tensor:
        harness.model.train(training)
        seed_everything(seed)
        # With gradients on, since some models take that to mean training.
        with torch.set_grad_enabled(training):
            return harness.call_afresh(count).logits.detach()

    try:
        acting, first, second = logits(False, 0), logits(True, 1), logits(True, 2)
    finally:
        harness.model.eval()
    distribution = ActionDistribution.for_space(harness.action_space)
    in_rollout, in_training = (distribution.from_logits(x.double()) for x in (acting, first))
    kl = float(in_rollout.kl(in_training).mean())
    if kl > 1e-10:
        random = not torch.equal(first, second)
        cause = "dropout or noise" if random else "a layer that acts differently in training mode"
        patterns = (
            (r"[dD]ropout\w*\(|randn?(_like)?\(|normal\(") if random else r"BatchNorm|\.training"
        )
        evidence = f"with equal weights, the KL from rollout to training is {kl:.2g}, from {cause}"
        yield harness.finding(codes.MOVING_KL, evidence, patterns)
