"""Decides whether a project gets the adapter, and which Ray it was written for."""

from __future__ import annotations

import re

from migrate import codes
from migrate.configs.analysis import Analysis
from migrate.configs.results import named_keys, old_path, result_reads
from migrate.configs.trace.record import Call
from migrate.configs.trace.values import External, Table, TracedClass, TracedFunction, only
from migrate.models.analysis.policies import POLICIES, is_ported_policy
from migrate.models.analysis.upgraded import is_about_algorithms, upgraded_name
from migrate.scripts.calls import has_hidden_options, old_trainable
from migrate.scripts.checks import api, envs
from migrate.scripts.old_version import OldVersion
from migrate.source.gym import OLD_GYM, imports_gym
from migrate.source.reach import imported_sources
from rlmodule_rnn._old_stack import table as known
from rlmodule_rnn._old_stack.results import is_gone_result
from rlmodule_rnn._old_stack.table import old_defaults

#: Only code for the old stack gets these.
_TELLING = {
    codes.CALLBACK_SIGNATURE,
    codes.COMPUTE_ACTION,
    codes.POLICY_ACCESS,
    codes.OLD_STYLE_ENV,
}
_COVERED = {*_TELLING, codes.UNLISTED_AGENTS, codes.HOOK_NEVER_CALLED}
_NAMES_A_POLICY = re.compile(r"\.with_updates\(|def get_default_policy_class|on_postprocess_traj")
_OTHER_ENVS = re.compile(
    rf"MultiAgentEnv|PettingZooEnv|make_multi_agent|multi_agent import|{OLD_GYM}"
)


def _codes(analysis: Analysis) -> set[str]:
    return {finding.code for check in (api.check, envs.check) for finding in check(analysis)}


def has_old_calls(analysis: Analysis, stated: OldVersion | None) -> bool:
    """Whether code beside the configs, or a pin, shows that they are for the old stack."""
    if any(group.is_for_new_stack for group in analysis.groups):
        return False
    return stated.had_old_stack_by_default if stated else not _TELLING.isdisjoint(_codes(analysis))


def needs_adapter(analysis: Analysis, data_texts: list[str], version: str) -> bool:
    """False only where RLlib's own algorithms are seen to do all that the code asks."""
    trace, project = analysis.trace, analysis.models.project
    used = imported_sources(project, analysis.scripts)
    keys = [*(key.key for key in named_keys(trace)), *map(old_path, result_reads(trace))]
    names = (
        project.resolve_reference(s, r).external for s in analysis.scripts for r in s.references
    )
    upgraded = (upgraded_name(name, False) for name in names)
    algorithms = {name for f in analysis.groups if f.is_for_rllib for name in f.algorithms}
    in_files = re.compile(rf"""\b({"|".join(known.ADAPTED)}|PG|custom_metrics)\b""")
    return bool(used) and (
        analysis.is_adapted
        or any(old_defaults(name, version) != old_defaults(name, "") for name in algorithms)
        or not _COVERED.isdisjoint(_codes(analysis))
        or any(api.restores(analysis))
        or any(
            group.writes(*known.ADAPTED, "custom_evaluation_function") for group in analysis.groups
        )
        or any("PG" in group.algorithms for group in analysis.groups)
        or any(only(TracedClass, p.slots[0]) for group in analysis.groups for p in group.policies)
        or any(is_gone_result(key) or "policy_reward" in key for key in keys)
        or any(has_hidden_options(call) or old_trainable(call) for call in trace.calls)
        or any(_saves_or_logs(call) for call in trace.all_calls)
        or any(_OTHER_ENVS.search(source.text) or imports_gym(source) for source in used)
        or not all(_is_plain_env(analysis, made) for made in trace.envs.values())
        or any(t and t[0] != POLICIES and not is_about_algorithms(t) for t in upgraded)
        or any(map(is_ported_policy, analysis.models.graph))
        or any(_NAMES_A_POLICY.search(source.text) for source in used)
        or any(map(in_files.search, data_texts))
    )


def _saves_or_logs(call: Call) -> bool:
    may_be = call.is_on_an_algorithm or (only(Table, call.receiver) and "rllib" in call.source.text)
    is_saving = bool(may_be) and call.name in ("save", "save_checkpoint")
    return is_saving or "logger_creator" in call.keywords


def _is_plain_env(analysis: Analysis, creators: tuple[object, ...]) -> bool:
    """A class of the project that has no base but gymnasium's."""
    for creator in creators:
        made = (
            analysis.trace.made_by.get(creator.node)
            if isinstance(creator, TracedFunction)
            else None
        )
        lineage = getattr(made[0] if made else creator, "lineage", None)
        bases = only(External, lineage()) if lineage else []
        if not bases or any(base.name != "gymnasium.Env" for base in bases):
            return False
    return True
