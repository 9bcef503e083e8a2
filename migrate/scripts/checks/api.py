"""Calls, callbacks and subclasses that rest on parts of the old stack."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.trace.record import Call
from migrate.configs.trace.rllib import HOMES, ray_class
from migrate.configs.trace.values import (
    External,
    Kind,
    Table,
    TracedClass,
    external_bases,
    literal,
    only,
)
from migrate.scripts.checks.adapted import missing_members
from migrate.scripts.checks.policies import is_policy
from migrate.source.classes import attributes_of
from migrate.source.scopes import Function, last_part, spans
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.tune import GONE_ARGUMENTS, GONE_METHODS

_METHODS = {
    **dict.fromkeys(
        ("compute_action", "compute_actions", "compute_single_action"), codes.COMPUTE_ACTION
    ),
    **dict.fromkeys(
        "add_policy export_policy_checkpoint export_policy_model foreach_policy foreach_worker "
        "foreach_policy_to_train foreach_trainable_policy foreach_worker_with_index get_policy "
        "import_policy_model_from_h5 local_worker remote_workers remove_policy".split(),
        codes.POLICY_ACCESS,
    ),
}
_UNDER_TUNE = "run the algorithm under Tune, and pass logger callbacks to that"

_EPISODE_HOOK = {"episode", "env_runner", "metrics_logger", "env", "env_index", "rl_module"}
#: What RLlib passes to each hook.
HOOKS = {
    "on_episode_created": _EPISODE_HOOK,
    "on_episode_start": _EPISODE_HOOK,
    "on_episode_step": _EPISODE_HOOK,
    "on_episode_end": {*_EPISODE_HOOK, "prev_episode_chunks"},
    "on_sample_end": {"env_runner", "metrics_logger", "samples"},
    "on_train_result": {"algorithm", "metrics_logger", "result"},
    "on_algorithm_init": {"algorithm", "metrics_logger"},
    "on_evaluate_start": {"algorithm", "metrics_logger"},
    "on_evaluate_end": {"algorithm", "metrics_logger", "evaluation_metrics"},
}
#: Only the adapter calls these.
ONLY_ADAPTED = {
    "on_create_policy": "`on_algorithm_init`",
    "on_sub_environment_created": "`on_environment_created`",
    "on_trainer_init": "`on_algorithm_init`",
    "on_workers_recreated": "`on_env_runners_recreated`",
}
_OLD_EPISODE = set(
    "agent_rewards custom_metrics episode_id hist_data last_action_for last_info_for "
    "last_observation_for last_raw_obs_for last_reward_for length media policy_for total_reward "
    "user_data _agent_collectors _agent_reward_history _last_infos active_agent_steps "
    "active_env_steps batch_builder env_id get_agents last_done_for last_extra_action_outs_for "
    "last_pi_info_for last_terminated_for last_truncated_for policy_map prev_action_for "
    "prev_reward_for rnn_state_for total_agent_steps total_env_steps worker".split()
)
_RESTORES = ("restore", "restore_from_path", "load_checkpoint", "from_checkpoint")


def check(analysis: Analysis) -> Iterator[Finding]:
    trace = analysis.trace
    if not analysis.scripts:
        return
    for cls in trace.classes:
        yield from _callbacks(analysis, cls)
    policies = [cls for cls in trace.classes if is_policy(cls)]
    others = (cls for cls in trace.classes if cls not in policies and not ray_class(cls))
    defined = {name for cls in others for name in cls.attributes}
    for call in trace.method_calls:
        line = call.node.func.end_lineno or 0
        if any(cls.source is call.source and spans(cls.node, line) for cls in policies):
            continue
        if analysis.adapts(call.source):
            continue
        is_rllibs = call.name in _METHODS and call.name not in defined
        if is_rllibs or (call.is_on_an_algorithm and call.name in (*_METHODS, "set_weights")):
            code = _METHODS.get(call.name, codes.POLICY_ACCESS)
            yield Finding(call.source.path, line, code, f"{call.name} is called")
    for source, node in trace.worker_reads:
        if not analysis.adapts(source):
            yield source.finding(node, codes.POLICY_ACCESS, f"{node.attr} is read")
    yield from missing_members(analysis, policies)
    for call in trace.all_calls:
        yield from _rejected(call, analysis.adapts(call.source))
    if analysis.classes.has_ports or any(
        group.is_finished for group in analysis.groups if not group.is_built
    ):
        yield from restores(analysis)


def _callbacks(analysis: Analysis, cls: TracedClass) -> Iterator[Finding]:
    bases = [base for base in external_bases(cls) if base.startswith(HOMES)]
    if any(base.endswith(("Callbacks", "RLlibCallback")) for base in bases):
        for method in (node for node in cls.node.body if isinstance(node, Function)):
            if problem := _hook_problem(analysis, cls, method):
                message = f"{cls.node.name}.{method.name} {problem[1]}"
                yield Finding(cls.source.path, method.lineno, problem[0], message)


def _hook_problem(analysis: Analysis, cls: TracedClass, method: Function) -> tuple[str, str] | None:
    is_adapted = analysis.is_adapted
    is_empty = all(
        isinstance(node, ast.Pass) or isinstance(getattr(node, "value", None), ast.Constant)
        for node in method.body
    )
    never_called = {} if analysis.calls_training_hooks(cls) else known.HOOKS_NEVER_CALLED
    never_called = never_called | ({} if is_adapted else ONLY_ADAPTED)
    if method.name in never_called and not is_empty:
        return codes.HOOK_NEVER_CALLED, f"belongs in {never_called[method.name]}"
    if is_adapted or (passed := HOOKS.get(method.name)) is None:
        return None
    spec = method.args
    positional = [argument.arg for argument in spec.args[1:]]
    required = positional[: len(positional) - len(spec.defaults)]
    required += [a.arg for a, d in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if not d]
    taken = {*positional, *(argument.arg for argument in spec.kwonlyargs)}
    names = {node.id for node in ast.walk(method) if isinstance(node, ast.Name)}
    old = [name for name in sorted(taken - passed) if name in required or name in names]
    used = filter(_is_old_member, attributes_of(method, "episode"))
    old += sorted({f"episode.{node.attr}" for node in used})
    if old:
        return codes.CALLBACK_SIGNATURE, f"needs {', '.join(old)}"
    if not spec.kwarg and not passed <= taken:
        return codes.CALLBACK_SIGNATURE, "needs **kwargs"
    return None


def _is_old_member(node: ast.Attribute) -> bool:
    """A new episode also takes no attributes of the user's own."""
    is_own = isinstance(node.ctx, ast.Store) and node.attr != "custom_data"
    return is_own or node.attr in _OLD_EPISODE or node.attr.startswith("_agent_to_last")


def _rejected(call: Call, is_adapted: bool) -> Iterator[Finding]:
    name = last_part(call.name)
    if call.receiver and (instead := GONE_METHODS.get(call.name)):
        message = f"Tune has no {name}: {instead}"
        yield call.source.finding(call.node, codes.REJECTED_ARGUMENT, message)
    advice = GONE_ARGUMENTS.get(name, {}) if call.name.startswith("ray.") else {}
    for keyword in call.node.keywords:
        has_logger = keyword.arg == "logger_creator" and not is_adapted
        text = _UNDER_TUNE if has_logger else advice.get(keyword.arg or "")
        if text:
            yield call.source.finding(keyword, codes.REJECTED_ARGUMENT, f"{keyword.arg}: {text}")


def restores(analysis: Analysis) -> Iterator[Finding]:
    trace = analysis.trace
    saved = {
        (call.source, ast.dump(argument))
        for call in trace.method_calls
        if call.name.startswith("save")
        for argument in call.node.args[:1]
    }
    for call in trace.all_calls:
        name, line = last_part(call.name), call.node.lineno
        if name == "upgrade_run" or (name == "run" and call.name.startswith("ray.tune.")):
            given = [k for k in call.node.keywords if k.arg in ("restore", "resume")]
            if not (given := [k for k in given if literal(k.value)]):
                continue
            line, name = given[0].lineno, f"{given[0].arg}="
        elif name not in _RESTORES or not _may_restore_an_algorithm(call):
            continue
        is_fresh = any(
            (call.source, ast.dump(node)) in saved for node in call.node.args[:1]
        ) or any(value.name.startswith("saved") for value in only(External, call.values("", 0)))
        is_of_tune = name == "resume=" or call.name.endswith("Tuner.restore")
        if not is_fresh and (is_of_tune or not analysis.adapts(call.source)):
            yield Finding(
                call.source.path, line, codes.OLD_CHECKPOINT, f"{name} loads a checkpoint"
            )


def _may_restore_an_algorithm(call: Call) -> bool:
    if call.name.startswith(("ray.", *HOMES)):
        return call.name.endswith(("Tuner.restore", "Policy.from_checkpoint"))
    return any(ray_class(receiver) for receiver in call.receiver) or any(
        table.kind is Kind.ALGORITHM or (call.name == "restore" and "rllib" in call.source.text)
        for table in only(Table, call.receiver)
    )
