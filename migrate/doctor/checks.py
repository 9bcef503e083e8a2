"""Runs every check on one subject."""

from __future__ import annotations

import torch
import tree

from migrate import codes
from migrate.codes import Finding
from migrate.doctor import learning, saturation, sequences
from migrate.doctor.subject import Subject
from migrate.verify.passes import disturb


def examine(subject: Subject) -> list[Finding]:
    """Changes the subject's weights, so give it a model of its own."""
    model = subject.model
    model.eval()
    weights = {key: value.clone() for key, value in model.state_dict().items()}
    sure, constant = saturation.sure_action(subject), saturation.is_constant(subject)
    findings = list(saturation.check_saturation(subject))

    # Small or zero initial weights would hide faults of structure.
    model.load_state_dict(weights)
    disturb(model, 0.5)
    with torch.no_grad():
        findings += [*sequences.check_state(subject), *sequences.check_sequences(subject)]
    if _observations_vary(subject):
        if constant and saturation.is_constant(subject):
            sure = "its logits are the same for every observation"
        findings += [subject.finding(codes.CONSTANT_ACTION, sure)] if sure else []
    findings += [*learning.check_mask(subject), *learning.check_gradients(subject)]
    findings += [*learning.check_modes(subject), *subject.findings_of_its_kind()]
    return sorted(findings, key=lambda finding: finding.code)


def _observations_vary(subject: Subject) -> bool:
    first, *rest = (tree.flatten(step["obs"]) for step in subject.steps)
    return any(not all(map(torch.equal, first, other)) for other in rest)
