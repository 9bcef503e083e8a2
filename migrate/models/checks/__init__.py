"""Finds what is left for a person. Checks read the rewritten code, so every run agrees."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from migrate import codes
from migrate.codes import Finding
from migrate.configs.checks import api, results, settings
from migrate.configs.files.read import DataFile
from migrate.configs.runs import find_runs
from migrate.configs.survey import Survey
from migrate.models.analysis.models import Status
from migrate.models.checks import (
    configs,
    helpers,
    imports,
    inputs,
    layers,
    training,
    undefined,
    unported,
)

_FOR_PROJECT = (unported.check, layers.check)
_FOR_EACH_MODEL = (training.check, inputs.check, undefined.check, helpers.check)
_OF_SETTINGS = (codes.IGNORED_SETTING, codes.UNTRACED_CONFIG)
_FOR_SCRIPTS = (settings.check, results.check, api.check, configs.check)


def find_all(survey: Survey, data_files: Sequence[DataFile]) -> Iterator[Finding]:
    models, runs = survey.models, cache(lambda: find_runs(survey, data_files))
    for check in _FOR_PROJECT:
        yield from check(models)
    for model in models.inside():
        if model.status is not Status.REFUSED or unported.is_worth_checking(model):
            for check_model in _FOR_EACH_MODEL:
                for finding in check_model(models, model.cls):
                    if not (
                        finding.code == codes.NO_VALUE_FUNCTION
                        and training.is_only_under_dqn(model.cls, runs())
                    ):
                        yield finding

    found = [finding for check_scripts in _FOR_SCRIPTS for finding in check_scripts(survey)]
    # A config's findings count wherever its lines are; the others only inside PATH.
    with_settings = {entry.source.path for family in survey.families for entry in family.entries}
    yield from (
        finding
        for finding in found
        if finding.path in models.project.files
        or (finding.code in _OF_SETTINGS and finding.path in with_settings)
    )
    # The last scan is for whatever else is left of the old stack.
    explained = {(finding.path, finding.line) for finding in found}
    yield from (f for f in imports.check(survey) if (f.path, f.line) not in explained)
