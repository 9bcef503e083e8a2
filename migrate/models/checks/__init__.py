"""What is left for a person in models. Checks read the rewritten code, so every run agrees."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis.models import Models, Status
from migrate.models.checks import helpers, inputs, layers, training, undefined, unported
from migrate.source.classes import Class

_FOR_PROJECT = (unported.check, layers.check)
_FOR_EACH_MODEL = (training.check, inputs.check, undefined.check, helpers.check)
#: The codes that hold only for a class of DQN's, or only for the others.
_UNDER_DQN = {codes.CUSTOM_LOSS: True, codes.METRICS: True, codes.NO_VALUE_FUNCTION: False}


def check_models(models: Models, is_only_under_dqn: Callable[[Class], bool]) -> Iterator[Finding]:
    for check in _FOR_PROJECT:
        yield from check(models)
    for model in models.inside():
        if model.status is not Status.REFUSED or unported.is_worth_checking(model):
            for finding in (f for check in _FOR_EACH_MODEL for f in check(models, model.cls)):
                wanted = _UNDER_DQN.get(finding.code)
                if wanted is None or wanted == is_only_under_dqn(model.cls):
                    yield finding
