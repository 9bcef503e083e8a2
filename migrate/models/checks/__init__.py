"""What is left for a person in models. Checks read the rewritten code, so every run agrees."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.models.analysis.models import Models, Status
from migrate.models.checks import helpers, inputs, layers, training, undefined, unported
from migrate.source.classes import Class
from rlmodule_rnn.algorithms import AlgorithmRecord, record_named

_FOR_EACH_MODEL = (training.check, inputs.check, undefined.check, helpers.check)
#: The codes that hold only for a class that learns from replay alone, or only for the others.
_UNDER_REPLAY = {codes.CUSTOM_LOSS: True, codes.METRICS: True, codes.NO_VALUE_FUNCTION: False}


def check_models(models: Models, algorithms_of: Callable[[Class], set[str]]) -> Iterator[Finding]:
    def records(cls: Class) -> list[AlgorithmRecord]:
        return list(map(record_named, algorithms_of(cls)))

    yield from unported.check(models)
    yield from layers.check(models, lambda cls: any(x.is_asynchronous for x in records(cls)))
    for model in models.inside():
        if model.status is not Status.REFUSED or unported.is_worth_checking(model):
            for finding in (f for check in _FOR_EACH_MODEL for f in check(models, model.cls)):
                wanted = _UNDER_REPLAY.get(finding.code)
                if wanted is None or wanted == (
                    {x.learns_from for x in records(model.cls)} == {"replay"}
                ):
                    yield finding
