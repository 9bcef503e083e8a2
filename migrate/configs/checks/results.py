"""Result keys that are still the old ones."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.results import named_keys, new_keys, old_path, own_keys, result_reads
from migrate.configs.rewrite.policies import mapping_functions, parameters_of
from migrate.configs.trace.values import Form, Kind, TracedFunction
from migrate.source.file import Source
from rlmodule_rnn._old_stack.results import (
    is_gone_result,
    is_old_result,
    is_reported_by_adapter,
    new_result_key,
)


def message_for(key: str) -> str:
    if is_gone_result(key):
        return f"{key} is not reported any more"
    return f"{key} is now {new_result_key(key)}"


def check(analysis: Analysis) -> Iterator[Finding]:
    return filter(None, _check(analysis))


def _check(analysis: Analysis) -> Iterator[Finding | None]:
    trace = analysis.trace

    def at(source: Source, line: int, key: str) -> Finding | None:
        if analysis.is_adapted and is_reported_by_adapter(key):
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
    if not analysis.scripts:
        return
    yield from _summed_returns(analysis)
    # A subscript on something that could not be traced, with a key that the project never sets.
    own = own_keys(trace)
    results = {link for read in trace.result_reads.values() for link in read.links}
    for entry in trace.old_entries:
        is_loose = entry.form is Form.READ and entry.table.kind is Kind.UNKNOWN
        if is_loose and isinstance(entry.key_node, ast.Constant) and entry.holder not in results:
            if is_old_result(entry.key) and entry.key not in own:
                yield at(entry.source, entry.line, entry.key)


def _summed_returns(analysis: Analysis) -> Iterator[Finding]:
    groups = (group for group in analysis.groups if group.is_finished)
    if all(_is_identity(function) for group in groups for function in mapping_functions(group)):
        return
    for source in analysis.trace.sources:
        for number, line in enumerate(source.text.split("\n"), start=1):
            if "module_episode_returns_mean" in line:
                yield Finding(
                    source.path, number, codes.SUMMED_RETURNS, "agents may share a module"
                )


def _is_identity(function: TracedFunction) -> bool:
    returned = getattr(function.last_value, "id", None)
    return [returned] == [one.arg for one in parameters_of(function)[:1]]
