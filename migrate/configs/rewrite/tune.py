"""Mends the arguments of Tune, and the paths, that a script of the old stack's time passes."""

from __future__ import annotations

import ast
import re

from migrate.configs.rewrite.script import Script, Scripts
from migrate.configs.trace.record import Call, Trace
from migrate.configs.trace.values import Constant, Items, join, lineages, literal, only
from migrate.edit.text import Kept
from migrate.source.scopes import last_part
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.tune import GONE_ARGUMENTS

_TAKE_A_FOLDER = ("run", "Experiment", "RunConfig")
#: Ray Train has these names too, but they no longer work under Tune.
_TUNES_OWN = (
    "RunConfig",
    "CheckpointConfig",
    "FailureConfig",
    "get_checkpoint",
    "get_context",
    "report",
)
#: By the callee: keywords that were renamed, or that chose between things of which one is left.
_KEYWORDS: dict[str, dict[str, str | None]] = {
    "init": {
        **dict.fromkeys(("local_mode", "lru_evict", "memory", "redis_max_memory")),
        "include_webui": "include_dashboard",
        "temp_dir": "_temp_dir",
        "webui_host": "dashboard_host",
    },
    **{name: {"queue_trials": None} for name in ("run", "run_experiments")},
}
#: Keywords whose keys or items are names of settings.
_NAME_SETTINGS = ("hyperparam_mutations", "hyperparam_bounds", "parameter_columns")
_TRAINERS = re.compile(r"ray\.train\.(torch|tensorflow)")


def rewrite_tune_calls(trace: Trace, scripts: Scripts) -> None:
    with_rllib = {sink.source for sink in trace.sinks}
    for call in {call.node: call for call in trace.calls}.values():
        name, script, line = last_part(call.name), scripts[call.source], call.node.lineno
        is_wrapper = call.name == "ray.tune.function" or name == "MultiCallbacks"
        if is_wrapper and len(call.node.args) == 1:
            # RLlib takes the function, or the list of classes, as it is.
            script.set(call.node, script.kept(call.node.args[0]))
        if call.name.startswith("ray."):
            _mend_keywords(script, call, name)
        if not call.name.startswith(("ray.tune.", "ray.air.", "ray.train.")):
            continue
        if re.fullmatch(r"ray\.tune\.get_trial_(dir|id|name)", call.name):
            script.set(
                call.node.func, script.name_for("ray", "tune", line), ".get_context().", name
            )
        if name == "report" and call.name.startswith("ray.tune.") and not call.node.args:
            _report_a_dict(script, call)
        is_tuned = call.source in with_rllib and not _TRAINERS.search(call.source.text)
        is_trains = call.name.startswith("ray.train.") or call.name == "ray.air.session.report"
        if is_trains and name in _TUNES_OWN and is_tuned:
            script.set(call.node.func, script.name_for("ray", "tune", line), f".{name}")
        if name in _TAKE_A_FOLDER and "storage_path" not in call.keywords:
            for keyword in call.node.keywords:
                if keyword.arg == "local_dir":
                    _storage_path(script, keyword, call)


def _mend_keywords(script: Script, call: Call, name: str) -> None:
    changes = _KEYWORDS.get(name, {})
    for keyword in call.node.keywords:
        is_off = literal(keyword.value) in (None, False)
        if new := changes.get(keyword.arg or ""):
            script.rename(keyword, new)
        elif keyword.arg == "local_mode" and is_off:
            continue
        elif keyword.arg in changes or (is_off and keyword.arg in GONE_ARGUMENTS.get(name, ())):
            script.remove_item(call.node, keyword, keyword)


def _report_a_dict(script: Script, call: Call) -> None:
    """It took the metrics as keywords."""
    if call.node.keywords and "metrics" not in call.keywords:
        end = script.span(call.node)[1]
        start = script.text.index("(", script.span(call.node.func)[1])
        script.replace((start, end), "(dict", Kept((start, end)), ")")


def _storage_path(script: Script, keyword: ast.keyword, call: Call) -> None:
    """It must be absolute, where `local_dir` could be relative."""
    script.rename(keyword, "storage_path")
    folder, values = literal(keyword.value), call.values("local_dir")
    if folder is None or (isinstance(folder, str) and folder.startswith(("/", "~"))):
        return
    os = script.imports.module_name("os", keyword.lineno)
    before, after = f"{os}.path.abspath(", ")"
    if folder is ...:
        before, after = f"{before}{os}.path.expanduser(", "))"
        if any(value.value is None for value in only(Constant, values)):
            after = ' or "~/ray_results"))'
    script.wrap(keyword.value, before, after)


def make_checkpoint_paths_absolute(trace: Trace, scripts: Scripts) -> None:
    """An algorithm on the new stack takes a relative path for a URI without a scheme."""
    calls = [call for call in trace.method_calls if call.node.args and call.is_on_an_algorithm]
    saved = {(call.source, ast.dump(call.node.args[0])) for call in calls if call.name == "save"}
    for call in calls:
        path, script = call.node.args[0], scripts[call.source]
        if call.name in ("save", "restore") and (call.source, ast.dump(path)) in saved:
            given = [value.value for value in only(Constant, call.positional[0])]
            is_absolute = re.search(r"""abspath|resolve|mkdtemp|://|^f?['"]/""", ast.unparse(path))
            if not (is_absolute or None in given or any("://" in str(x) for x in given)):
                script.wrap(
                    path, f"{script.imports.module_name('os', path.lineno)}.path.abspath(", ")"
                )


def searched_settings(trace: Trace) -> list[Constant]:
    """The places where a scheduler, a sampler or a reporter names settings."""
    found = []
    with_rllib = {sink.source for sink in trace.sinks}
    for call in trace.calls:
        if call.source in with_rllib or (with_rllib and not trace.tunes_functions):
            given = join(*(call.values(keyword) for keyword in _NAME_SETTINGS))
            found += only(Constant, join(*(slot for x in only(Items, given) for slot in x.slots)))
            entries = (entry for table in lineages(given) for entry in table.entries)
            found += [Constant(e.key, e.source, e.key_node) for e in entries]
    if with_rllib and not trace.tunes_functions:
        for trial in trace.trial_configs:
            entries = (entry for table in (trial, *trial.copies) for entry in table.entries)
            found += [Constant(e.key, e.source, e.key_node) for e in entries]
    return found


def rename_searched_settings(trace: Trace, scripts: Scripts) -> None:
    for constant in {one.node: one for one in searched_settings(trace)}.values():
        if constant.source and constant.node and constant.value in known.RENAMED:
            scripts[constant.source].rename(constant.node, known.RENAMED[constant.value])
