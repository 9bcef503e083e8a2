"""Result keys that are still the old ones."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.configs import table as known
from migrate.configs.results import named_keys, new_keys, old_path, own_keys, result_reads
from migrate.configs.rewrite.policies import mapping_functions, parameters_of
from migrate.configs.survey import Survey
from migrate.configs.trace.values import Form, Function, Kind
from migrate.source.file import Source


def message_for(key: str) -> str:
    if known.is_gone_result(key):
        return f"{key} is not reported any more"
    return f"{key} is now {known.new_result_key(key)}"


def check(survey: Survey) -> Iterator[Finding]:
    return filter(None, _check(survey))


def _check(survey: Survey) -> Iterator[Finding | None]:
    trace = survey.trace

    def at(source: Source, line: int, key: str) -> Finding | None:
        if survey.is_adapted and known.is_reported_by_adapter(key):
            return None
        return Finding(source.path, line, codes.OLD_RESULT_KEY, message_for(key))

    yield from (at(named.source, named.line, named.key) for named in named_keys(trace))
    yield from (at(source, node.lineno, key) for source, node, key in trace.result_tests)
    for read in result_reads(trace):
        line = read.links[-1].lineno
        if new_keys(read) != list(read.keys):
            yield at(read.source, line, old_path(read))
        elif not read.start.flat and any(key.startswith("env_runners/") for key in read.keys):
            message = f"{old_path(read)} is a path, and this result is a nested dict"
            yield Finding(read.source.path, line, codes.OLD_RESULT_KEY, message)
    if not survey.scripts:
        return
    yield from _summed_returns(survey)
    # A subscript on something that could not be traced, with a key that the project never sets.
    own = own_keys(trace)
    results = {link for read in trace.result_reads.values() for link in read.links}
    for entry in trace.old_entries:
        is_loose = entry.form is Form.READ and entry.table.kind is Kind.UNKNOWN
        if is_loose and isinstance(entry.key_node, ast.Constant) and entry.holder not in results:
            if known.is_old_result(entry.key) and entry.key not in own:
                yield at(entry.source, entry.line, entry.key)


def _summed_returns(survey: Survey) -> Iterator[Finding]:
    families = (family for family in survey.families if family.finishers != {""})
    if all(_is_identity(function) for family in families for function in mapping_functions(family)):
        return
    for source in survey.trace.sources:
        for number, line in enumerate(source.text.split("\n"), start=1):
            if "module_episode_returns_mean" in line:
                yield Finding(
                    source.path, number, codes.SUMMED_RETURNS, "agents may share a module"
                )


def _is_identity(function: Function) -> bool:
    body = function.node.body
    returned = getattr(body[-1], "value", None) if isinstance(body, list) else body
    return [getattr(returned, "id", None)] == [one.arg for one in parameters_of(function)[:1]]
