"""What is left for a person in config files."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from yaml import Node

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.checks import settings
from migrate.configs.checks.results import message_for
from migrate.configs.files.read import DataFile, FileConfig, child, pairs, plain
from migrate.configs.files.rewrite import refusal
from rlmodule_rnn._old_stack.decisions import Fate, decide
from rlmodule_rnn._old_stack.results import is_gone_result, is_reported_by_adapter

_Problem = tuple[Node, str, str]
_OF_EXPERIMENTS = {"checkpoint_at_end", "checkpoint_freq", "keep_checkpoints_num", "local_dir"}


def check(file: DataFile, analysis: Analysis, is_named: Callable[[str], bool]) -> Iterator[Finding]:
    if file.problem:
        yield Finding(file.path, file.problem[0], codes.UNREAD_CODE, str(file.problem[1]))
    problems: list[_Problem] = []
    is_left = True
    for config in file.configs:
        if found := refusal(config, analysis.classes):
            problems.append(found)
        else:
            is_left = False
            problems += _settings(config, analysis, is_named)
    is_upgraded = any(h.experiments for f in analysis.groups if f.is_upgraded for h in f.sinks)
    for key, _ in () if is_left else file.stop_conditions:
        if analysis.is_adapted and is_reported_by_adapter(key.value):
            continue
        if is_gone_result(key.value) or not is_upgraded:
            problems.append((key, codes.OLD_RESULT_KEY, message_for(key.value)))
    yield from (Finding(file.path, file.line_of(n), code, text) for n, code, text in problems)


def _settings(
    config: FileConfig, analysis: Analysis, is_named: Callable[[str], bool]
) -> Iterator[_Problem]:
    # Code that looks a key up by name has taken it for its own.
    items = [
        (name, key, plain(value))
        for mapping in config.mappings
        for name, (key, value) in pairs(mapping).items()
        if analysis.upgrades_at_run_time or config.experiment or not is_named(name)
    ]
    waiting = []
    for name, key, value in items:
        decision = decide(name, value, config.algorithms)
        if settings.is_lost(decision, analysis.is_adapted):
            yield key, *settings.problem_with(name, decision)
        elif decision.fate is Fate.ADAPT or (decision.matters and decision.fate is not Fate.KEEP):
            waiting.append(key)
    waiting += [
        key for name, (key, _) in pairs(config.experiment).items() if name in _OF_EXPERIMENTS
    ]
    if waiting and not analysis.upgrades_at_run_time:
        names = ", ".join(dict.fromkeys(key.value for key in waiting))
        yield waiting[0], codes.UNTRACED_CONFIG, f"this config sets {names}"

    for name, (key, value) in pairs(child(config.node, "model")).items():
        if name in settings.MODEL_KEYS and plain(value):
            given = [str(plain(value))]
            found = settings.model_problems(analysis, name, given, analysis.upgrades_at_run_time)
            yield from ((key, *problem) for problem in found)
    for mapping in (config.experiment, config.node):
        key_and_value = pairs(mapping).get("env")
        if key_and_value and settings.ATARI.search(str(plain(key_and_value[1]))):
            yield key_and_value[0], codes.IGNORED_SETTING, f"env: {settings.ATARI_MESSAGE}"
