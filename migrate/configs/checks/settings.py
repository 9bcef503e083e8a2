"""Settings that still have no effect, and configs that never get to the new stack."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterator

from migrate import codes
from migrate.codes import Finding
from migrate.configs.analysis import Analysis
from migrate.configs.groups import ConfigGroup, Section
from migrate.configs.rewrite.policies import is_used, mapping_functions, parameters_of
from migrate.configs.rewrite.tune import searched_settings
from migrate.configs.trace.data import plain_data
from migrate.configs.trace.values import (
    Constant,
    Entry,
    Form,
    Kind,
    Table,
    TracedClass,
    TracedFunction,
    choices,
    is_unset,
    join,
    lineages,
    literal,
    only,
    strings,
)
from migrate.models.analysis.models import Status
from migrate.source.reach import Reach
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.decisions import Decision, Fate, decide
from rlmodule_rnn.algorithms import ANY, REMOVED, record_named, removal_message

ATARI = re.compile(r"ALE/|ale_py:|NoFrameskip|Deterministic-v")
ATARI_MESSAGE = (
    "the old stack resized and stacked Atari frames by itself. Register an env that applies "
    "`wrap_atari_for_new_api_stack`"
)
MODEL_KEYS = ("custom_action_dist", "custom_preprocessor")


def model_problems(
    analysis: Analysis, key: str, names: Collection[object], is_upgraded: bool
) -> Iterator[tuple[str, str]]:
    """For one of `MODEL_KEYS`, with the strings that it may be set to."""
    if key == "custom_preprocessor":
        yield codes.IGNORED_SETTING, f"{key}: move it into a `gymnasium.ObservationWrapper`"
    elif not is_upgraded:
        yield codes.ACTION_DISTRIBUTION, f"this config sets {key}, and is not upgraded"
    elif None not in analysis.distributions and (lost := set(names) - analysis.distributions):
        yield codes.ACTION_DISTRIBUTION, f"{key}: nothing is registered as {min(map(repr, lost))}"


def is_lost(decision: Decision, is_adapted: bool) -> bool:
    fate = decision.fate
    return fate in (Fate.REFUSE, Fate.NEVER_READ) or (fate is Fate.ADAPT and not is_adapted)


def problem_with(key: str, decision: Decision) -> tuple[str, str]:
    """The code and the message for a setting that has no effect."""
    code = codes.IGNORED_SETTING if decision.matters else codes.REJECTED_ARGUMENT
    return (
        codes.NEVER_READ if decision.fate is Fate.NEVER_READ else code,
        f"{key}: {decision.advice}",
    )


def check(analysis: Analysis) -> Iterator[Finding]:
    for group in analysis.groups:
        if not group.is_for_rllib:
            continue
        if refusals := analysis.classes.refusals(group):
            yield from refusals
        elif group.is_built:
            yield from () if analysis.is_adapted else _read_too_late(group)
        else:
            is_adapted = analysis.is_adapted and group.is_upgraded
            yield from _never_called(analysis, group)
            for check_group in (_translated, _r2d2, _not_upgraded, _sinks):
                yield from check_group(group)
            yield from _unsupported(group, is_adapted)
            yield from _policies(analysis, group, is_adapted)
            yield from _models(analysis, group)
    yield from _loose_entries(analysis)
    for named in searched_settings(analysis.trace):
        if named.source and named.value in (*known.TRANSLATED, *known.NEED_CONFIGURE):
            message = f"{named.value}: a scheduler changes it after the config has been upgraded"
            yield named.source.finding(named.node, codes.IGNORED_SETTING, message)


def _unsupported(group: ConfigGroup, is_adapted: bool) -> Iterator[Finding]:
    for write in group.writes(*known.UNSUPPORTED):
        # Whatever the value, it is converted or means nothing to these algorithms.
        worst = decide(write.key, ..., group.algorithms)
        if not is_lost(worst, is_adapted):
            continue
        values = choices(group.values(write))
        given = [v.value if isinstance(v, Constant) else literal(write.value_node) for v in values]
        asked = [x for x in given if is_lost(decide(write.key, x, group.algorithms), is_adapted)]
        # `upgrade_config` checks a value that is known only at run time.
        is_optional = len(asked) < len(given) or write.key not in known.OLD_KEYS
        is_deferred = group.is_upgraded and is_optional and all(value is ... for value in asked)
        is_rejected = write.form is Form.BUILDER and write.key in known.REJECTED_KEYWORDS
        if is_rejected or (asked and not is_deferred):
            yield write.finding(*problem_with(write.key, worst))
    if is_adapted:
        return
    for write in group.writes("custom_evaluation_function"):
        bodies = (ast.walk(function.node) for function in only(TracedFunction, write.values))
        returned = [node.value for body in bodies for node in only(ast.Return, body)]
        if returned and group.is_finished and not only(ast.Tuple, returned):
            message = "custom_evaluation_function must return `(results, env_steps, agent_steps)`"
            yield write.finding(codes.CALLBACK_SIGNATURE, message)
    for write in group.writes("callbacks"):
        if any(table.kind is Kind.DICT for table in only(Table, write.values)):
            yield write.finding(codes.CALLBACK_SIGNATURE, "callbacks must be a class, not a dict")


def _never_called(analysis: Analysis, group: ConfigGroup) -> Iterator[Finding]:
    """The user's code that a config names, and that not even the adapter runs."""
    for write in group.writes("observation_filter"):
        if any(isinstance(value, (TracedFunction, TracedClass)) for value in write.values):
            message = "observation_filter: make your filter an `env_to_module_connector`"
            yield write.finding(codes.IGNORED_SETTING, message)
    tables = (table for write in group.writes("callbacks") for table in only(Table, write.values))
    for hooks in (table for table in tables if not analysis.calls_training_hooks(table)):
        for hook in (h for h in hooks.written("on_postprocess_traj") if not is_unset(h.values)):
            yield hook.finding(
                codes.HOOK_NEVER_CALLED, f"{hook.key} belongs in a learner connector"
            )


def _translated(group: ConfigGroup) -> Iterator[Finding]:
    algorithms = group.algorithms
    for key in (k for k in known.UNSUPPORTED if decide(k, ..., algorithms).fate is Fate.CONVERT):
        given = [(w, plain_data(group.values(w))) for w in group.writes(key)]
        # As in `config["exploration_config"]["type"] = "SoftQ"`.
        inner = (table.implied[key] for table in group.sections if key in table.implied)
        edits = (e for table in inner for e in table.entries if e.form is not Form.READ)
        given += [(edit, {edit.key: plain_data(edit.values)}) for edit in edits]
        for write, value in given:
            decision = decide(key, value, algorithms)
            if decision.fate is Fate.REFUSE or (decision.matters and not group.is_upgraded):
                yield write.finding(*problem_with(key, decision))


def _r2d2(group: ConfigGroup) -> Iterator[Finding]:
    lost = [
        key
        for key in ("use_h_function", "zero_init_states")
        if not group.writes(key) or not all(is_unset(w.values) for w in group.writes(key))
    ]
    for sink in group.sinks:
        if lost and "R2D2" in sink.algorithms:
            yield sink.source.finding(
                sink.place, codes.R2D2_AS_DQN, f"not applied: {', '.join(lost)}"
            )


def _not_upgraded(group: ConfigGroup) -> Iterator[Finding]:
    for write in group.writes(*known.RENAMED):
        if write.form is Form.BUILDER:
            yield write.finding(codes.REJECTED_ARGUMENT, _what_became_of(write.key))
    if group.is_upgraded:
        return
    left = []
    for write in group.writes(*known.TRANSLATED, *known.SWITCHES, *known.NEED_CONFIGURE):
        decision = decide(write.key, literal(write.value_node), group.algorithms)
        is_done = decision.fate is Fate.CONFIGURE and "" not in group.finishers
        is_reported = write.form is Form.BUILDER and write.key in known.RENAMED
        if decision.matters and not (decision.fate is Fate.KEEP or is_done or is_reported):
            left.append(write)
    if left and not (group.sinks or group.is_for_new_stack):
        yield left[0].finding(codes.UNTRACED_CONFIG, _lists(left))
    else:
        yield from (w.finding(codes.IGNORED_SETTING, _what_became_of(w.key)) for w in left)


def _what_became_of(key: str) -> str:
    return f"{key}: {decide(key, ..., {ANY}).advice}"


def _lists(entries: list[Entry]) -> str:
    return "this config sets " + ", ".join(dict.fromkeys(entry.key for entry in entries))


def _read_too_late(group: ConfigGroup) -> Iterator[Finding]:
    for key in (*known.RENAMED, *known.SCHEDULES, "model", "num_gpus", "multiagent"):
        for read in group.reads(key):
            moved = "it is now at the config's top level" if key == "multiagent" else ""
            moved = "read `algo.get_module().model_config`" if key == "model" else moved
            message = f"{key}: {moved}" if moved else _what_became_of(key)
            yield read.finding(codes.IGNORED_SETTING, message)


def _policies(analysis: Analysis, group: ConfigGroup, is_adapted: bool) -> Iterator[Finding]:
    for policy in group.policies:
        is_default = all(isinstance(v, Constant) and v.value is None for v in policy.slots[0])
        if is_adapted:
            is_default = all(
                isinstance(v, (Constant, Table))
                or analysis.is_scripted(v)
                or analysis.is_ported_policy(v)
                for v in policy.slots[0]
            )
        if policy.source and (node := policy.nodes[0]) and not is_default:
            # `upgrade_config` tells RLlib's own classes from others.
            if not (group.is_upgraded and only(Table, policy.slots[0]) == list(policy.slots[0])):
                message = f"this policy has the class {ast.unparse(node)}"
                yield policy.source.finding(node, codes.CUSTOM_POLICY, message)
    discounts = [record_named(name).discounts_per_module for name in group.algorithms]
    for key in sorted(known.SHARED_BY_MODULES):
        if group.is_upgraded and all(key in own for own in discounts):
            continue
        writes = group.writes(key)
        own = [write for write in writes if group.sections[write.table] is Section.POLICY]
        shared = {_spelled(write) for write in writes if write not in own}
        configs = [config for policy in group.policies for config in policy.slots[3]]
        # `upgrade_config` moves a value that all policies have to the config.
        if group.is_upgraded and all(isinstance(c, Table) and c.written(key) for c in configs):
            shared |= set(map(_spelled, own)) if len(set(map(_spelled, own))) == 1 else set()
        message = f"{key}: all modules share one value now, so set it on the config itself"
        yield from (
            w.finding(codes.IGNORED_SETTING, message) for w in own if _spelled(w) not in shared
        )
    for function in () if is_adapted else mapping_functions(group):
        reads = {node.attr for node in ast.walk(function.node) if isinstance(node, ast.Attribute)}
        if any(is_used(function, parameter) for parameter in parameters_of(function)[2:3]):
            message = "policy_mapping_fn gets no worker"
        elif "episode_id" in reads:
            message = "policy_mapping_fn reads `episode_id`; it is now the string `episode.id_`"
        else:
            continue
        yield function.source.finding(function.node, codes.CALLBACK_SIGNATURE, message)


def _spelled(write: Entry) -> str:
    return ast.dump(write.value_node or write.holder)


def _sinks(group: ConfigGroup) -> Iterator[Finding]:
    for sink in group.sinks:
        path, line = sink.source.path, (sink.node or sink.place).lineno
        lineage = lineages(sink.configs)
        if group.is_upgraded and any(table.kind is Kind.UNKNOWN for table in lineage):
            yield Finding(path, line, codes.RUN_TIME_CONFIG, "its settings are not all in the code")
        envs = join(sink.env, *(write.values for write in group.writes("env")))
        if group.is_finished and any(map(ATARI.search, strings(choices(envs)))):
            yield Finding(path, line, codes.IGNORED_SETTING, f"env: {ATARI_MESSAGE}")
        if removed := sorted(sink.algorithms & REMOVED.keys()):
            message = removal_message(removed[0])
            yield Finding(path, sink.place.lineno, codes.REMOVED_ALGORITHM, message)


def _model_key(analysis: Analysis, write: Entry, is_upgraded: bool) -> Iterator[Finding]:
    if not is_unset(write.values):
        problems = model_problems(analysis, write.key, strings(choices(write.values)), is_upgraded)
        yield from (write.finding(*problem) for problem in problems)


def _models(analysis: Analysis, group: ConfigGroup) -> Iterator[Finding]:
    for write in (w for key in MODEL_KEYS for w in group.model_writes(key)):
        yield from _model_key(analysis, write, group.is_upgraded)
    for write in group.model_writes("custom_model"):
        choice = analysis.classes.named_by(write.values)
        problems = [f"no model is registered as {name!r}" for name in choice.missing]
        legacy = list(filter(analysis.classes.is_legacy, choice.classes))
        if any(map(analysis.classes.is_ported, choice.classes)):
            # The choice is by framework, and TensorFlow's class has a finding of its own.
            legacy = [cls for cls in legacy if not analysis.classes.is_for_tensorflow(cls)]
        problems += [f"{cls.node.name} is not ported" for cls in legacy]
        yield from (write.finding(codes.CUSTOM_MODEL_CONFIG, problem) for problem in problems[:1])
    for write in group.writes("model") if group.is_upgraded else ():
        decision = decide("model", literal(write.value_node), group.algorithms)
        if decision.fate is Fate.REFUSE:
            yield write.finding(*problem_with("model", decision))


def _loose_entries(analysis: Analysis) -> Iterator[Finding]:
    """Old settings in dicts that no traced config is made of."""
    traced = {table for group in analysis.groups for table in (*group.sections, *group.models)}
    traced.update(*(lineages(spec.known("model_config")) for spec in analysis.trace.specs))
    buffers = (table.known("replay_buffer_config") for table in traced)
    traced.update(lineages(choices(join(*buffers))))
    entries = [entry for entry in analysis.trace.old_entries if entry.table not in traced]
    # A model may pass settings to the models inside it.
    ports = [model.cls for model in analysis.models.inside(Status.PORTED)]
    has_models = any(entry.key.startswith("custom_") and entry.values for entry in entries)
    reach = Reach(analysis.models.project, ports if has_models else ())
    nodes = {entry.key_node for table in traced for entry in table.entries}
    read = {entry.key for entry in entries if entry.form is Form.READ}
    configs: dict[Table, list[Entry]] = {}
    for entry in entries:
        if entry.key_node in nodes or reach.covers(entry.source, entry.line):
            continue
        if entry.form is Form.READ:
            if entry.key in known.RENAMED.keys() - known.COMMON_WORDS and _is_of_a_trial(entry):
                yield entry.finding(codes.IGNORED_SETTING, _what_became_of(entry.key))
        elif entry.key in MODEL_KEYS:
            yield from _model_key(analysis, entry, analysis.upgrades_at_run_time)
        elif analysis.upgrades_at_run_time or entry.key in read or entry.key_node is None:
            continue
        elif entry.key == "custom_model" and not is_unset(entry.values):
            yield entry.finding(codes.CUSTOM_MODEL_CONFIG, "this config sets custom_model")
        elif entry.key in known.OLD_KEYS - known.COMMON_WORDS - known.OBSOLETE:
            if entry.table.kind is Kind.DICT or isinstance(entry.key_node, ast.Constant):
                configs.setdefault(entry.table, []).append(entry)
    for found in configs.values():
        if not (analysis.is_adapted and _is_unused(analysis, found[0])):
            yield found[0].finding(codes.UNTRACED_CONFIG, _lists(found))


def _is_unused(analysis: Analysis, entry: Entry) -> bool:
    """Its dict is assigned to a name that stands nowhere else."""
    assignments = only(ast.Assign, entry.source.tree.body)
    names = [ast.unparse(node.targets[0]) for node in assignments if node.value is entry.holder]
    texts = [source.text for source in analysis.models.project.sources(neighbours=True)]
    return any(name.isidentifier() and sum(t.count(name) for t in texts) == 1 for name in names)


def _is_of_a_trial(read: Entry) -> bool:
    """Tune's copy of a config has the new names."""
    return re.search(r"(?<!self)\.config\b|best_config", ast.unparse(read.holder)) is not None
