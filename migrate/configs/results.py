"""Finds the places that name a training result by its key, and what each should say now."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import dataclass

from migrate.configs.trace.record import Call, ResultRead, Trace
from migrate.configs.trace.values import (
    Constant,
    Form,
    Items,
    Kind,
    Table,
    Values,
    join,
    only,
)
from migrate.source.file import Source
from migrate.source.scopes import last_part
from rlmodule_rnn._old_stack.results import is_gone_result, is_old_result, new_result_key
from rlmodule_rnn.algorithms import ANY

#: Keywords of Tune's and of its results' methods that take a key, or a list or dict of them.
_KEYWORDS = set(
    "checkpoint_score_attr checkpoint_score_attribute default_metric filter_metric metric "
    "metric_columns metrics_keys reward_attr stop time_attr".split()
)
#: These also take a key by position.
_TAKE_KEYS = ("ray.tune.schedulers.", "ray.tune.stopper.")
_KEY_METHODS = set(
    "add_metric_column dataframe get_best_checkpoint get_best_config get_best_logdir "
    "get_best_result get_best_trial get_dataframe get_trial_checkpoints_paths".split()
)


@dataclass(frozen=True)
class NamedKey:
    """A string or keyword that holds a whole path, such as "evaluation/episode_reward_mean"."""

    source: Source
    node: ast.AST | None
    key: str
    line: int
    #: The "min-" of `checkpoint_score_attr`.
    prefix: str = ""


def _all_named_keys(trace: Trace) -> list[tuple[Source, NamedKey]]:
    """Each with the file that passes it to Tune."""
    found = [
        (call.source, key)
        for call in trace.all_calls
        for values in _key_arguments(call)
        for key in _keys_in(values)
    ]
    for sink in trace.sinks:
        for experiment in sink.experiments or ():
            given = join(experiment.known("stop"), experiment.known("checkpoint_score_attr"))
            found += [(sink.source, key) for key in _keys_in(given)]
    return found


def own_keys(trace: Trace) -> set[str]:
    """Those that the project reports or records itself, perhaps under RLlib's old names."""
    named = {key.node for _, key in _all_named_keys(trace)}
    writes = (entry for entry in trace.old_entries if entry.form is not Form.READ)
    reports = (call for call in trace.calls if call.name.endswith(".report"))
    return {entry.key for entry in writes if entry.key_node not in named}.union(
        *(call.keywords for call in reports)
    )


def result_reads(trace: Trace) -> list[ResultRead]:
    reads, own = trace.result_reads.values(), own_keys(trace)
    continued = {link for read in reads for link in read.links[:-1]}
    return [
        read
        for read in reads
        if read.links[-1] not in continued
        and not (read.start.guessed and read.keys[0] in own and _may_be_own(trace, read))
    ]


def _may_be_own(trace: Trace, read: ResultRead) -> bool:
    """A script that starts trials reads their results, even if it copies them under old names."""
    return not any(sink.source is read.source for sink in trace.sinks)


def named_keys(trace: Trace) -> list[NamedKey]:
    found, reported = _all_named_keys(trace), own_keys(trace)
    under_tune = {
        sink.source
        for sink in trace.sinks
        if sink.algorithm_node is not getattr(sink.place, "func", None)
        and (sink.algorithm_node or sink.experiments)
    }
    has_rllib = any(sink.algorithms != {ANY} for sink in trace.sinks) or any(
        "rllib" in source.text for source in trace.sources
    )
    return list(
        dict.fromkeys(
            key
            for source, key in found
            if source in under_tune
            or (has_rllib and key.key not in reported and not trace.tunes_functions)
        )
    )


def _key_arguments(call: Call) -> Iterator[Values]:
    name = last_part(call.name)
    if call.name.startswith("ray.") or name in _KEY_METHODS:
        yield from (values for keyword, values in call.keywords.items() if keyword in _KEYWORDS)
        yield from (table.known(k) for table in only(Table, call.spread) for k in sorted(_KEYWORDS))
    if name in _KEY_METHODS or call.name.startswith(_TAKE_KEYS):
        yield from call.positional[:2]


def _keys_in(values: Values) -> Iterator[NamedKey]:
    for value in values:
        if isinstance(value, Constant) and isinstance(value.value, str) and value.source:
            key = value.value.removeprefix("min-")
            if is_old_result(key) and isinstance(value.node, ast.expr):
                prefix = value.value.removesuffix(key)
                yield NamedKey(value.source, value.node, key, value.node.lineno, prefix)
        elif isinstance(value, Items):
            yield from _keys_in(tuple(only(Constant, join(*value.slots))))
        elif isinstance(value, Table) and value.kind is Kind.DICT:
            for entry in (entry for table in value.lineage() for entry in table.entries):
                if is_old_result(entry.key):
                    yield NamedKey(entry.source, entry.key_node, entry.key, entry.line)


def old_path(read: ResultRead) -> str:
    return "/".join((*read.start.path, *read.keys))


def new_keys(read: ResultRead) -> list[str] | None:
    """The keys that take the place of the chain's, or None if there are none."""

    def translated(path: tuple[str, ...]) -> list[str]:
        path = path[1:] if read.start.evaluated and path[:1] == ("evaluation",) else path
        return new_result_key("/".join(path)).split("/") if path else []

    if is_gone_result(old_path(read)):
        return None
    if read.start.flat:
        return [new_result_key(read.keys[0])]
    if any("/" in key for key in read.keys):
        return list(read.keys)
    before, after = translated(read.start.path), translated((*read.start.path, *read.keys))
    return after[len(before) :] if after[: len(before)] == before else None
