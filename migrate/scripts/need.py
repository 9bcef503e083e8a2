"""Decides whether a project gets the adapter, and which Ray it was written for."""

from __future__ import annotations

import re

from migrate import codes
from migrate.configs import table as known
from migrate.configs.checks import api
from migrate.configs.results import named_keys, old_path, result_reads
from migrate.configs.survey import Survey
from migrate.configs.trace.record import Call
from migrate.configs.trace.values import Class, External, Function, Kind, Table, only
from migrate.models.analysis.import_plan import imports_gym
from migrate.models.analysis.reach import imported_sources
from migrate.models.analysis.stand_ins import is_about_algorithms, stand_in
from migrate.models.checks import configs
from migrate.scripts.calls import has_hidden_options, old_trainable
from migrate.scripts.envs import OLD_GYM
from migrate.scripts.old_version import OldVersion
from rlmodule_rnn._old_stack.defaults import old_defaults

#: Only code for the old stack gets these.
_TELLING = {
    codes.CALLBACK_SIGNATURE,
    codes.COMPUTE_ACTION,
    codes.POLICY_ACCESS,
    codes.OLD_STYLE_ENV,
}
_COVERED = {*_TELLING, codes.UNLISTED_AGENTS, codes.HOOK_NEVER_CALLED}
_OTHER_ENVS = re.compile(
    rf"MultiAgentEnv|PettingZooEnv|make_multi_agent|multi_agent import|{OLD_GYM}"
)


def _codes(survey: Survey) -> set[str]:
    return {finding.code for check in (api.check, configs.check) for finding in check(survey)}


def has_old_calls(survey: Survey, stated: OldVersion | None) -> bool:
    """Whether code beside the configs, or a pin, shows that they are for the old stack."""
    if any(family.is_for_new_stack for family in survey.families):
        return False
    return stated.had_old_stack_by_default if stated else not _TELLING.isdisjoint(_codes(survey))


def needs_adapter(survey: Survey, data_texts: list[str], version: str) -> bool:
    """False only where RLlib's own algorithms are seen to do all that the code asks."""
    trace, project = survey.trace, survey.models.project
    used = imported_sources(project, survey.scripts)
    keys = [*(key.key for key in named_keys(trace)), *map(old_path, result_reads(trace))]
    names = (
        project.resolve_reference(s, r).external
        for s in survey.scripts
        for r in project.references(s)
    )
    stand_ins = (stand_in(name, False) for name in names)
    algorithms = {name for f in survey.families if f.is_for_rllib for name in f.algorithms}
    in_files = re.compile(rf"""\b({"|".join(known.ADAPTED)}|PG|custom_metrics)\b""")
    return bool(used) and (
        survey.is_adapted
        or any(old_defaults(name, version) != old_defaults(name, "") for name in algorithms)
        or not _COVERED.isdisjoint(_codes(survey))
        or any(api.restores(survey))
        or any(
            family.writes(*known.ADAPTED, "custom_evaluation_function")
            for family in survey.families
        )
        or any("PG" in family.algorithms for family in survey.families)
        or any(only(Class, p.slots[0]) for family in survey.families for p in family.policies)
        or any(known.is_gone_result(key) or "policy_reward" in key for key in keys)
        or any(has_hidden_options(call) or old_trainable(call) for call in trace.calls)
        or any(_saves_or_logs(call) for call in (*trace.calls, *trace.method_calls))
        or any(_OTHER_ENVS.search(source.text) or imports_gym(source) for source in used)
        or not all(_is_plain_env(survey, made) for made in trace.envs.values())
        or not all(map(is_about_algorithms, filter(None, stand_ins)))
        or any(map(in_files.search, data_texts))
    )


def _saves_or_logs(call: Call) -> bool:
    is_algorithm = any(table.kind is Kind.ALGORITHM for table in only(Table, call.receiver))
    may_be = is_algorithm or (bool(only(Table, call.receiver)) and "rllib" in call.source.text)
    return "logger_creator" in call.keywords or (
        may_be and call.name in ("save", "save_checkpoint")
    )


def _is_plain_env(survey: Survey, creators: tuple[object, ...]) -> bool:
    """A class of the project that has no base but gymnasium's."""
    for creator in creators:
        made = survey.trace.made_by.get(creator.node) if isinstance(creator, Function) else None
        lineage = getattr(made[0] if made else creator, "lineage", None)
        bases = only(External, lineage()) if lineage else []
        if not bases or any(base.name != "gymnasium.Env" for base in bases):
            return False
    return True
