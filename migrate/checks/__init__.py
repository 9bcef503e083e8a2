"""Finds what is left for a person. Checks read the rewritten code, so every run agrees."""

from __future__ import annotations

from collections.abc import Iterator

from migrate.analysis.models import Models, Status
from migrate.checks import configs, helpers, imports, inputs, layers, training, undefined, unported
from migrate.codes import Finding

_FOR_PROJECT = (unported.check, imports.check, configs.check, layers.check)
_FOR_EACH_MODEL = (training.check, inputs.check, undefined.check, helpers.check)


def find_all(models: Models) -> Iterator[Finding]:
    for check in _FOR_PROJECT:
        yield from check(models)
    for model in models.inside():
        if model.status is not Status.REFUSED or unported.is_worth_checking(model):
            for check_model in _FOR_EACH_MODEL:
                yield from check_model(models, model.cls)
