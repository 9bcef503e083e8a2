"""Runs every check on one harness."""

from __future__ import annotations

import torch
import tree

from migrate import codes
from migrate.codes import Finding
from migrate.doctor import learning, saturation, sequences
from migrate.doctor.harness import Harness
from migrate.sandbox.child.weights import copy_of_weights, perturb


def examine(harness: Harness) -> list[Finding]:
    """Changes the harness's weights, so give it a model of its own."""
    model = harness.model
    model.eval()
    weights = copy_of_weights(model)
    sure, constant = saturation.sure_action(harness), saturation.is_constant(harness)
    findings = list(saturation.check_saturation(harness))

    # Small or zero initial weights would hide faults of structure.
    model.load_state_dict(weights)
    perturb(model, 0.5)
    with torch.no_grad():
        findings += [*sequences.check_state(harness), *sequences.check_sequences(harness)]
    if _observations_vary(harness):
        if constant and saturation.is_constant(harness):
            sure = "its logits are the same for every observation"
        findings += [harness.finding(codes.CONSTANT_ACTION, sure)] if sure else []
    findings += [*learning.check_mask(harness), *learning.check_gradients(harness)]
    findings += [*learning.check_modes(harness), *harness.findings_of_its_kind()]
    return sorted(findings, key=lambda finding: finding.code)


def _observations_vary(harness: Harness) -> bool:
    first, *rest = (tree.flatten(step["obs"]) for step in harness.steps)
    return any(not all(map(torch.equal, first, other)) for other in rest)
