"""What is left for a person in scripts, read from the rewritten code."""

from __future__ import annotations

from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.checks import results, settings
from migrate.scripts.checks import api, envs, imports, policies

_OF_SETTINGS = (codes.IGNORED_SETTING, codes.UNTRACED_CONFIG)
_CHECKS = (settings.check, results.check, api.check, policies.check, envs.check)


def check_scripts(analysis: Analysis) -> Iterator[Finding]:
    found = [finding for check in _CHECKS for finding in check(analysis)]
    # A config's findings count wherever its lines are; the others only inside PATH.
    with_settings = {entry.source.path for group in analysis.groups for entry in group.entries}
    yield from (
        finding
        for finding in found
        if finding.path in analysis.models.project.files
        or (finding.code in _OF_SETTINGS and finding.path in with_settings)
    )
    # The last scan is for whatever else is left of the old stack.
    explained = {(finding.path, finding.line) for finding in found}
    yield from (f for f in imports.check(analysis) if (f.path, f.line) not in explained)
